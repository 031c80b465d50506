#include "protocol/wire/cm.hpp"

namespace ipoib {
namespace {

constexpr uint8_t cm_version = 2;
constexpr uint64_t qpn_mask = 0xffffff;

// Every message starts with the two IDs, and its private data follows its own fields.
constexpr size_t sender_id_offset = mad_header_size;
constexpr size_t receiver_id_offset = sender_id_offset + 4;
constexpr size_t body_offset = receiver_id_offset + 4;

struct WirePrivateData {
  uint8_t reserved;
  Be24 ud_qpn;
  Be32 receive_size;
};

Qpn qpn_of(Be24 field) { return Qpn{uint32_t{field}}; }
Guid guid_of(Be64 field) { return Guid{uint64_t{field}}; }

struct WireCmPath {
  Be16 local_lid, remote_lid;
  Gid local_gid, remote_gid;
  Be32 flow_rate;
  uint8_t traffic_class, hop_limit, sl_local, ack_timeout;
};
static_assert(sizeof(WireCmPath) == 44);

WireCmPath to_wire(const CmPath& path) {
  return {.local_lid = uint16_t(path.local_lid),
          .remote_lid = uint16_t(path.remote_lid),
          .local_gid = path.local_gid,
          .remote_gid = path.remote_gid,
          .flow_rate = path.flow_label << 12 | (path.rate & 0x3fU),
          .traffic_class = path.traffic_class,
          .hop_limit = path.hop_limit,
          .sl_local = uint8_t(path.sl << 4 | (path.subnet_local ? 8 : 0)),
          .ack_timeout = uint8_t(path.ack_timeout << 3)};
}

CmPath from_wire(const WireCmPath& wire) {
  return {.local_lid = Lid{uint16_t{wire.local_lid}},
          .remote_lid = Lid{uint16_t{wire.remote_lid}},
          .local_gid = wire.local_gid,
          .remote_gid = wire.remote_gid,
          .flow_label = wire.flow_rate >> 12,
          .rate = uint8_t(wire.flow_rate & 0x3f),
          .traffic_class = wire.traffic_class,
          .hop_limit = wire.hop_limit,
          .sl = uint8_t(wire.sl_local >> 4),
          .subnet_local = (wire.sl_local & 8) != 0,
          .ack_timeout = uint8_t(wire.ack_timeout >> 3)};
}

struct WireRequest {
  Be64 service_id, ca_guid;
  Be32 reserved, qkey;
  Be24 qpn;
  uint8_t responder_resources;
  Be24 local_eecn;
  uint8_t initiator_depth;
  Be24 remote_eecn;
  uint8_t timeout_transport_flow;
  Be24 starting_psn;
  uint8_t timeout_retry;
  Be16 pkey;
  uint8_t mtu_rnr, retries_srq;
  WireCmPath primary, alternate;
};
static_assert(8 + sizeof(WireRequest) == 140);

WireRequest to_wire(const CmRequest& body) {
  return {.service_id = body.service_id,
          .ca_guid = uint64_t(body.ca_guid),
          .qpn = uint32_t(body.qpn),
          .responder_resources = body.responder_resources,
          .initiator_depth = body.initiator_depth,
          .timeout_transport_flow = uint8_t(body.remote_response_timeout << 3 |
                                            (body.transport & 3) << 1 | int(body.flow_control)),
          .starting_psn = body.starting_psn,
          .timeout_retry = uint8_t(body.local_response_timeout << 3 | (body.retry_count & 7)),
          .pkey = body.pkey.value,
          .mtu_rnr = uint8_t(body.mtu_code << 4 | (body.rnr_retry_count & 7)),
          .retries_srq = uint8_t(body.max_cm_retries << 4 | (body.srq ? 8 : 0)),
          .primary = to_wire(body.path)};
}

CmRequest from_wire(const WireRequest& wire) {
  return {.service_id = wire.service_id,
          .ca_guid = guid_of(wire.ca_guid),
          .qpn = qpn_of(wire.qpn),
          .responder_resources = wire.responder_resources,
          .initiator_depth = wire.initiator_depth,
          .remote_response_timeout = uint8_t(wire.timeout_transport_flow >> 3),
          .transport = uint8_t(wire.timeout_transport_flow >> 1 & 3),
          .flow_control = (wire.timeout_transport_flow & 1) != 0,
          .starting_psn = wire.starting_psn,
          .local_response_timeout = uint8_t(wire.timeout_retry >> 3),
          .retry_count = uint8_t(wire.timeout_retry & 7),
          .pkey = {wire.pkey},
          .mtu_code = uint8_t(wire.mtu_rnr >> 4),
          .rnr_retry_count = uint8_t(wire.mtu_rnr & 7),
          .max_cm_retries = uint8_t(wire.retries_srq >> 4),
          .srq = (wire.retries_srq & 8) != 0,
          .path = from_wire(wire.primary)};
}

struct WireReceipt {
  uint8_t subject, service_timeout;
};

WireReceipt to_wire(const CmReceipt& body) {
  return {uint8_t(uint8_t(body.subject) << 6), uint8_t(body.service_timeout << 3)};
}

CmReceipt from_wire(const WireReceipt& wire) {
  return {CmSubject(wire.subject >> 6), uint8_t(wire.service_timeout >> 3)};
}

struct WireReject {
  uint8_t subject, info_length;
  Be16 reason;
  Be64 ca_guid;
  std::array<uint8_t, 64> other_info;
};
static_assert(8 + sizeof(WireReject) == 84);

WireReject to_wire(const CmReject& body) {
  return {.subject = uint8_t(uint8_t(body.subject) << 6),
          .info_length = uint8_t(body.ca_guid ? sizeof(Guid) << 1 : 0),
          .reason = uint16_t(body.reason),
          .ca_guid = uint64_t(body.ca_guid.value_or(Guid{}))};
}

CmReject from_wire(const WireReject& wire) {
  CmReject body{CmSubject(wire.subject >> 6), RejectReason{uint16_t{wire.reason}}};
  if (body.reason == RejectReason::timeout && size_t{wire.info_length} >> 1 >= sizeof(Guid)) {
    body.ca_guid = guid_of(wire.ca_guid);
  }
  return body;
}

struct WireReply {
  Be32 qkey;
  Be24 qpn;
  uint8_t reserved;
  Be32 eecn;
  Be24 starting_psn;
  uint8_t reserved2, responder_resources, initiator_depth, delay_failover_flow, rnr_srq;
  Be64 ca_guid;
};
static_assert(8 + sizeof(WireReply) == 36);

WireReply to_wire(const CmReply& body) {
  return {.qpn = uint32_t(body.qpn),
          .starting_psn = body.starting_psn,
          .responder_resources = body.responder_resources,
          .initiator_depth = body.initiator_depth,
          .delay_failover_flow = uint8_t(body.target_ack_delay << 3 | (body.failover & 3) << 1 |
                                         int(body.flow_control)),
          .rnr_srq = uint8_t(body.rnr_retry_count << 5 | (body.srq ? 0x10 : 0)),
          .ca_guid = uint64_t(body.ca_guid)};
}

CmReply from_wire(const WireReply& wire) {
  return {.qpn = qpn_of(wire.qpn),
          .starting_psn = wire.starting_psn,
          .responder_resources = wire.responder_resources,
          .initiator_depth = wire.initiator_depth,
          .target_ack_delay = uint8_t(wire.delay_failover_flow >> 3),
          .failover = uint8_t(wire.delay_failover_flow >> 1 & 3),
          .flow_control = (wire.delay_failover_flow & 1) != 0,
          .rnr_retry_count = uint8_t(wire.rnr_srq >> 5),
          .srq = (wire.rnr_srq & 0x10) != 0,
          .ca_guid = guid_of(wire.ca_guid)};
}

struct WireDisconnect {
  Be24 receiver_qpn;
  uint8_t reserved;
};

WireDisconnect to_wire(const CmDisconnect& body) { return {uint32_t(body.receiver_qpn)}; }
CmDisconnect from_wire(const WireDisconnect& wire) { return {qpn_of(wire.receiver_qpn)}; }

// Both return the size of the body's own fields.
template <typename Body>
size_t write_body(Mad& mad, const Body& body) {
  if constexpr (std::is_empty_v<Body>) {
    return 0;
  } else {
    const auto wire = to_wire(body);
    store(&mad[body_offset], wire);
    return sizeof wire;
  }
}

template <typename Wire>
size_t read_body(const Mad& mad, CmBody& body) {
  body = from_wire(load<Wire>(&mad[body_offset]));
  return sizeof(Wire);
}

std::optional<size_t> read_body(const Mad& mad, uint16_t attribute, CmBody& body) {
  switch (attribute) {
    case CmRequest::attribute: return read_body<WireRequest>(mad, body);
    case CmReceipt::attribute: return read_body<WireReceipt>(mad, body);
    case CmReject::attribute: return read_body<WireReject>(mad, body);
    case CmReply::attribute: return read_body<WireReply>(mad, body);
    case CmDisconnect::attribute: return read_body<WireDisconnect>(mad, body);
    case CmReady::attribute: body = CmReady{}; return 0;
    case CmDisconnected::attribute: body = CmDisconnected{}; return 0;
    default: return std::nullopt;
  }
}

std::string_view name_of(RejectReason reason) {
  switch (reason) {
    case RejectReason::no_qp: return "no QP available";
    case RejectReason::no_resources: return "no resources";
    case RejectReason::timeout: return "timed out";
    case RejectReason::unsupported: return "unsupported request";
    case RejectReason::invalid_comm_id: return "unknown connection";
    case RejectReason::invalid_service_id: return "nobody listens at that QPN";
    case RejectReason::invalid_transport: return "unsupported transport";
    case RejectReason::stale_connection: return "stale connection";
    case RejectReason::invalid_gid: return "wrong GID or partition";
    case RejectReason::invalid_lid: return "wrong LID";
    case RejectReason::invalid_mtu: return "unsupported path MTU";
    case RejectReason::consumer: return "refused by the IPoIB driver";
  }
  return "rejected";
}

}  // namespace

std::optional<Qpn> service_qpn(uint64_t service_id) {
  const uint64_t prefix = service_id & ~qpn_mask;
  if (prefix != linux_service_prefix && prefix != rfc_service_prefix) return std::nullopt;
  return Qpn(service_id & qpn_mask);
}

std::string to_string(RejectReason reason) {
  return fmt::format("{} (reason {})", name_of(reason), uint16_t(reason));
}

Mad encode(const CmMessage& message) {
  Mad mad = encode(MadHeader{
      .management_class = MadClass::communication_management,
      .class_version = cm_version,
      .method = MadMethod::send,
      .transaction = message.transaction,
      .attribute = std::visit([](const auto& body) { return body.attribute; }, message.body)});
  store(&mad[sender_id_offset], Be32{uint32_t(message.sender_id)});
  store(&mad[receiver_id_offset], Be32{uint32_t(message.receiver_id)});
  const size_t size =
      std::visit([&](const auto& body) { return write_body(mad, body); }, message.body);
  store(&mad[body_offset + size],
        WirePrivateData{.ud_qpn = uint32_t(message.private_data.ud_qpn),
                        .receive_size = message.private_data.receive_size});
  return mad;
}

std::optional<CmMessage> decode_cm(const Mad& mad) {
  const auto header = decode_mad_header(mad);
  if (!header || header->management_class != MadClass::communication_management ||
      header->class_version != cm_version || header->method != MadMethod::send) {
    return std::nullopt;
  }
  CmMessage message{.transaction = header->transaction,
                    .sender_id = CommId{uint32_t{load<Be32>(&mad[sender_id_offset])}},
                    .receiver_id = CommId{uint32_t{load<Be32>(&mad[receiver_id_offset])}}};
  const auto size = read_body(mad, header->attribute, message.body);
  if (!size) return std::nullopt;
  const auto data = load<WirePrivateData>(&mad[body_offset + *size]);
  message.private_data = {qpn_of(data.ud_qpn), data.receive_size};
  return message;
}

}  // namespace ipoib
