#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "protocol/wire/mad.hpp"

// Communication management: InfiniBand Architecture volume 1, chapter 12, as RFC 4755 uses it.
// A timeout of n stands for 4.096 microseconds times two to the power n.
namespace ipoib {

enum class CommId : uint32_t {};

// Linux and Windows put a peer's UD QPN under the first prefix. RFC 4755 section 3.5 has the
// second.
inline constexpr uint64_t linux_service_prefix = 0x1000'0000'0000'0000;
inline constexpr uint64_t rfc_service_prefix = 0x0100'0000'0000'0000;
// The UD QPN in a service ID of either form.
std::optional<Qpn> service_qpn(uint64_t service_id);

// "Local" is the sender's end.
struct CmPath {
  Lid local_lid{};
  Lid remote_lid{};
  Gid local_gid;
  Gid remote_gid;
  uint32_t flow_label = 0;
  uint8_t rate = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  uint8_t sl = 0;
  bool subnet_local = true;
  uint8_t ack_timeout = 0;

  bool operator==(const CmPath&) const = default;
};

// REQ. The alternate path is sent as zeros and not read.
struct CmRequest {
  static constexpr uint16_t attribute = 0x10;
  static constexpr uint8_t reliable_connection = 0;

  uint64_t service_id = 0;
  Guid ca_guid{};
  Qpn qpn{};
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t remote_response_timeout = 0;
  uint8_t transport = reliable_connection;
  bool flow_control = false;
  uint32_t starting_psn = 0;  // what the sender expects to receive
  uint8_t local_response_timeout = 0;
  uint8_t retry_count = 0;
  Pkey pkey;
  uint8_t mtu_code = 0;
  uint8_t rnr_retry_count = 0;  // for the receiver's QP
  uint8_t max_cm_retries = 0;
  bool srq = false;
  CmPath path;

  bool operator==(const CmRequest&) const = default;
};

enum class CmSubject : uint8_t { request, reply, other };

// MRA: the answer will take longer.
struct CmReceipt {
  static constexpr uint16_t attribute = 0x11;

  CmSubject subject = CmSubject::request;
  uint8_t service_timeout = 0;

  bool operator==(const CmReceipt&) const = default;
};

enum class RejectReason : uint16_t {
  no_qp = 1,
  no_resources = 3,
  timeout = 4,
  unsupported = 5,
  invalid_comm_id = 6,
  invalid_service_id = 8,
  invalid_transport = 9,
  stale_connection = 10,
  invalid_gid = 12,
  invalid_lid = 13,
  invalid_mtu = 26,
  consumer = 28,
};
std::string to_string(RejectReason reason);

// REJ.
struct CmReject {
  static constexpr uint16_t attribute = 0x12;

  CmSubject subject = CmSubject::request;
  RejectReason reason = RejectReason::consumer;
  // With `timeout`: the sender's, by which a receiver that has not answered finds the connection.
  std::optional<Guid> ca_guid;

  bool operator==(const CmReject&) const = default;
};

// REP.
struct CmReply {
  static constexpr uint16_t attribute = 0x13;

  Qpn qpn{};
  uint32_t starting_psn = 0;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t target_ack_delay = 0;
  uint8_t failover = 0;
  bool flow_control = false;
  uint8_t rnr_retry_count = 0;
  bool srq = false;
  Guid ca_guid{};

  bool operator==(const CmReply&) const = default;
};

// RTU.
struct CmReady {
  static constexpr uint16_t attribute = 0x14;

  bool operator==(const CmReady&) const = default;
};

// DREQ.
struct CmDisconnect {
  static constexpr uint16_t attribute = 0x15;

  Qpn receiver_qpn{};

  bool operator==(const CmDisconnect&) const = default;
};

// DREP.
struct CmDisconnected {
  static constexpr uint16_t attribute = 0x16;

  bool operator==(const CmDisconnected&) const = default;
};

// RFC 4755 section 6. Linux fills it in only in REQ and REP.
struct CmPrivateData {
  Qpn ud_qpn{};
  uint32_t receive_size = 0;  // with the IPoIB header

  bool operator==(const CmPrivateData&) const = default;
};

using CmBody =
    std::variant<CmRequest, CmReceipt, CmReject, CmReply, CmReady, CmDisconnect, CmDisconnected>;

struct CmMessage {
  uint64_t transaction = 0;
  CommId sender_id{};
  CommId receiver_id{};  // 0 in a REQ
  CmBody body;
  CmPrivateData private_data;

  bool operator==(const CmMessage&) const = default;
};

Mad encode(const CmMessage& message);
// Nothing unless it is one of the seven messages above.
std::optional<CmMessage> decode_cm(const Mad& mad);

}  // namespace ipoib

template <>
struct fmt::formatter<ipoib::RejectReason> : ipoib::FormatAsText {};
