#include "protocol/wire/sa.hpp"

namespace ipoib {
namespace {

constexpr uint8_t sa_version = 2;
constexpr size_t record_size_offset = 44;
constexpr size_t mask_offset = 48;
constexpr size_t record_offset = 56;

uint8_t pack(Selected value) { return uint8_t(uint8_t(value.selector) << 6 | (value.code & 0x3f)); }
Selected unpack(uint8_t byte) { return {uint8_t(byte & 0x3f), Selector(byte >> 6)}; }
Lid lid_of(Be16 field) { return Lid{uint16_t{field}}; }

struct WireMember {
  Gid mgid, port_gid;
  Be32 qkey;
  Be16 mlid;
  uint8_t mtu, traffic_class;
  Be16 pkey;
  uint8_t rate, packet_life;
  Be24 sl_flow;
  uint8_t hop_limit, scope_state, proxy;
  Be16 reserved;
};
static_assert(sizeof(WireMember) == 52);

WireMember to_wire(const McMemberRecord& record) {
  return {.mgid = record.mgid,
          .port_gid = record.port_gid,
          .qkey = record.qkey,
          .mlid = uint16_t(record.mlid),
          .mtu = pack(record.mtu),
          .traffic_class = record.traffic_class,
          .pkey = record.pkey.value,
          .rate = pack(record.rate),
          .packet_life = pack(record.packet_life),
          .sl_flow = uint32_t(record.sl) << 20 | (record.flow_label & 0xfffff),
          .hop_limit = record.hop_limit,
          .scope_state = uint8_t(record.scope << 4 | (record.join_state & 0xf)),
          .proxy = uint8_t(record.proxy_join ? 0x80 : 0)};
}

McMemberRecord from_wire(const WireMember& wire) {
  return {.mgid = wire.mgid,
          .port_gid = wire.port_gid,
          .qkey = wire.qkey,
          .mlid = lid_of(wire.mlid),
          .mtu = unpack(wire.mtu),
          .traffic_class = wire.traffic_class,
          .pkey = {wire.pkey},
          .rate = unpack(wire.rate),
          .packet_life = unpack(wire.packet_life),
          .sl = uint8_t(wire.sl_flow >> 20),
          .flow_label = wire.sl_flow & 0xfffff,
          .hop_limit = wire.hop_limit,
          .scope = uint8_t(wire.scope_state >> 4),
          .join_state = uint8_t(wire.scope_state & 0xf),
          .proxy_join = (wire.proxy & 0x80) != 0};
}

struct WirePath {
  Be64 service_id;
  Gid dgid, sgid;
  Be16 dlid, slid;
  Be24 raw_flow;
  uint8_t hop_limit, traffic_class, reversible_count;
  Be16 pkey, qos_sl;
  uint8_t mtu, rate, packet_life, preference;
  std::array<uint8_t, 6> reserved;
};
static_assert(sizeof(WirePath) == 64);

WirePath to_wire(const PathRecord& record) {
  return {.service_id = record.service_id,
          .dgid = record.dgid,
          .sgid = record.sgid,
          .dlid = uint16_t(record.dlid),
          .slid = uint16_t(record.slid),
          .raw_flow = (record.raw_traffic ? 0x800000 : 0) | (record.flow_label & 0xfffff),
          .hop_limit = record.hop_limit,
          .traffic_class = record.traffic_class,
          .reversible_count = uint8_t((record.reversible ? 0x80 : 0) | (record.path_count & 0x7f)),
          .pkey = record.pkey.value,
          .qos_sl = uint16_t(record.qos_class << 4 | (record.sl & 0xf)),
          .mtu = pack(record.mtu),
          .rate = pack(record.rate),
          .packet_life = pack(record.packet_life),
          .preference = record.preference};
}

PathRecord from_wire(const WirePath& wire) {
  return {.service_id = wire.service_id,
          .dgid = wire.dgid,
          .sgid = wire.sgid,
          .dlid = lid_of(wire.dlid),
          .slid = lid_of(wire.slid),
          .raw_traffic = (wire.raw_flow & 0x800000) != 0,
          .flow_label = wire.raw_flow & 0xfffff,
          .hop_limit = wire.hop_limit,
          .traffic_class = wire.traffic_class,
          .reversible = (wire.reversible_count & 0x80) != 0,
          .path_count = uint8_t(wire.reversible_count & 0x7f),
          .pkey = {wire.pkey},
          .qos_class = uint16_t(wire.qos_sl >> 4),
          .sl = uint8_t(wire.qos_sl & 0xf),
          .mtu = unpack(wire.mtu),
          .rate = unpack(wire.rate),
          .packet_life = unpack(wire.packet_life),
          .preference = wire.preference};
}

struct WireInform {
  Gid gid;
  Be16 first_lid, last_lid, reserved;
  uint8_t generic, subscribe;
  Be16 type, trap;
  Be24 qpn;
  uint8_t response_time, reserved2;
  Be24 producer;
};
static_assert(sizeof(WireInform) == 36);

WireInform to_wire(const InformInfo& record) {
  return {.gid = record.gid,
          .first_lid = uint16_t(record.first_lid),
          .last_lid = uint16_t(record.last_lid),
          .generic = uint8_t(record.generic),
          .subscribe = uint8_t(record.subscribe),
          .type = record.type,
          .trap = uint16_t(record.trap),
          .qpn = uint32_t(record.qpn),
          .response_time = uint8_t(record.response_time & 0x1f),
          .producer = record.producer};
}

InformInfo from_wire(const WireInform& wire) {
  return {.gid = wire.gid,
          .first_lid = lid_of(wire.first_lid),
          .last_lid = lid_of(wire.last_lid),
          .generic = wire.generic != 0,
          .subscribe = wire.subscribe != 0,
          .type = wire.type,
          .trap = Trap{uint16_t{wire.trap}},
          .qpn = Qpn{uint32_t{wire.qpn}},
          .response_time = uint8_t(wire.response_time & 0x1f),
          .producer = wire.producer};
}

struct WireNotice {
  uint8_t generic_type;
  Be24 producer;
  Be16 trap, issuer_lid, toggle_count;
  std::array<uint8_t, 6> reserved;
  Gid gid;
  std::array<uint8_t, 32> other_details;
  Gid issuer_gid;
};
static_assert(sizeof(WireNotice) == 80);

WireNotice to_wire(const Notice& record) {
  return {.generic_type = uint8_t((record.generic ? 0x80 : 0) | (record.type & 0x7f)),
          .producer = record.producer,
          .trap = uint16_t(record.trap),
          .issuer_lid = uint16_t(record.issuer_lid),
          .gid = record.gid,
          .issuer_gid = record.issuer_gid};
}

Notice from_wire(const WireNotice& wire) {
  return {.generic = (wire.generic_type & 0x80) != 0,
          .type = uint8_t(wire.generic_type & 0x7f),
          .producer = wire.producer,
          .trap = Trap{uint16_t{wire.trap}},
          .issuer_lid = lid_of(wire.issuer_lid),
          .gid = wire.gid,
          .issuer_gid = wire.issuer_gid};
}

struct WirePortInfo {
  uint8_t base_version, class_version;
  Be16 capabilities;
  Be32 capabilities2_time;
  std::array<uint8_t, 64> redirection;
};
static_assert(sizeof(WirePortInfo) == 72);

WirePortInfo to_wire(const ClassPortInfo& record) {
  return {.base_version = record.base_version,
          .class_version = record.class_version,
          .capabilities = record.capabilities,
          .capabilities2_time = record.capabilities2 << 5 | (record.response_time & 0x1fU)};
}

ClassPortInfo from_wire(const WirePortInfo& wire) {
  return {.base_version = wire.base_version,
          .class_version = wire.class_version,
          .capabilities = wire.capabilities,
          .capabilities2 = wire.capabilities2_time >> 5,
          .response_time = uint8_t(wire.capabilities2_time & 0x1f)};
}

void write_record(Mad& /*mad*/, const UnknownRecord& /*record*/) {}

void write_record(Mad& mad, const auto& record) {
  const auto wire = to_wire(record);
  store(&mad[record_size_offset], Be16{uint16_t((sizeof wire + 7) / 8)});
  store(&mad[record_offset], wire);
}

SaRecord read_record(const Mad& mad, uint16_t attribute) {
  const uint8_t* record = &mad[record_offset];
  switch (attribute) {
    case McMemberRecord::attribute: return from_wire(load<WireMember>(record));
    case PathRecord::attribute: return from_wire(load<WirePath>(record));
    case InformInfo::attribute: return from_wire(load<WireInform>(record));
    case Notice::attribute: return from_wire(load<WireNotice>(record));
    case ClassPortInfo::attribute: return from_wire(load<WirePortInfo>(record));
    default: return UnknownRecord{attribute};
  }
}

}  // namespace

uint32_t rate_mbps(uint8_t code) {
  static constexpr std::array<uint32_t, 25> rates{
      0,       0,       2'500,  10'000,  30'000,  5'000,   20'000,   40'000,  60'000,
      80'000,  120'000, 14'000, 56'000,  112'000, 168'000, 25'000,   100'000, 200'000,
      300'000, 28'000,  50'000, 400'000, 600'000, 800'000, 1'200'000};
  return code < rates.size() ? rates[code] : 0;
}

uint16_t attribute_of(const SaRecord& record) {
  return std::visit([](const auto& held) -> uint16_t { return held.attribute; }, record);
}

Mad encode(const SaMessage& message) {
  Mad mad = encode(MadHeader{.management_class = MadClass::subnet_administration,
                             .class_version = sa_version,
                             .method = message.method,
                             .status = message.status,
                             .transaction = message.transaction,
                             .attribute = attribute_of(message.record)});
  store(&mad[mask_offset], Be64{message.mask});
  std::visit([&](const auto& record) { write_record(mad, record); }, message.record);
  return mad;
}

std::optional<SaMessage> decode_sa(const Mad& mad) {
  const auto header = decode_mad_header(mad);
  if (!header || header->management_class != MadClass::subnet_administration ||
      header->class_version != sa_version) {
    return std::nullopt;
  }
  return SaMessage{.method = header->method,
                   .status = header->status,
                   .transaction = header->transaction,
                   .mask = load<Be64>(&mad[mask_offset]),
                   .record = read_record(mad, header->attribute)};
}

SaMessage response_to(const SaMessage& request, MadStatus status) {
  SaMessage response = request;
  response.method = response_to(request.method);
  response.status = status;
  return response;
}

}  // namespace ipoib
