#pragma once

#include <optional>
#include <string_view>

#include "base/time.hpp"
#include "protocol/wire/cm.hpp"
#include "protocol/wire/sa.hpp"

namespace ipoib::fabric {

// An IPoIB address without its flags.
struct Peer {
  Gid gid;
  Qpn qpn{};  // of its UD QP

  auto operator<=>(const Peer&) const = default;
};

// Who opened the connection. We send only on outgoing ones: sending on one that Linux opened can
// crash it. An RFC 4755 peer may send on either, so every QP must be able to receive.
enum class Direction : uint8_t { outgoing, incoming };

// What it takes to move an RC QP to RTR and RTS. It never does RDMA.
struct QpParameters {
  Qpn remote_qpn{};
  Lid local_lid{};  // gives the source path bits
  Lid remote_lid{};
  Gid remote_gid;
  uint8_t sl = 0;
  uint8_t rate = 0;
  uint8_t traffic_class = 0;
  uint32_t flow_label = 0;
  uint8_t hop_limit = 0;  // above 0, packets need a GRH
  uint8_t mtu_code = 0;   // the path's, which may exceed the broadcast group's
  uint32_t receive_psn = 0;
  uint32_t send_psn = 0;
  uint8_t ack_timeout = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry_count = 0;
};

// What Connections needs from an interface.
class ConnectionOwner {
 public:
  // These must not call back into Connections.

  // An RC QP on a shared receive queue, or nothing. For an incoming connection,
  // `local_ud_qpn` is the one that the peer asked for.
  virtual std::optional<Qpn> create_qp(CommId id, Direction direction, const Peer& peer,
                                       Qpn local_ud_qpn) = 0;
  // Data may arrive as soon as this returns true.
  virtual bool make_ready_to_receive(CommId id, const QpParameters& parameters) = 0;
  // Outgoing connections only, after make_ready_to_receive().
  virtual bool make_ready_to_send(CommId id, const QpParameters& parameters) = 0;
  // Once for each QP that was made ready to send. The QP stays, and may still receive.
  virtual void stop_sending(CommId id, const Peer& peer) = 0;
  // Once for each QP created.
  virtual void destroy_qp(CommId id) = 0;
  virtual const PathRecord* path_to(const Gid& gid) = 0;
  // Since the last time of asking: whether we sent the peer anything, by RC or UD.
  virtual bool peer_was_used(const Peer& peer) = 0;
  // Since the last time of asking: whether this incoming connection delivered anything.
  virtual bool connection_was_used(CommId id) = 0;

  // These may call back. None follows disconnect() or remove_interface().

  // `largest_message` includes the IPoIB header.
  virtual void connection_established(CommId id, const Peer& peer, uint32_t largest_message,
                                      Instant now) = 0;
  // Three seconds of trying have not worked: stop holding large packets. Said once; attempts go on,
  // with back-off, for as long as the peer is used.
  virtual void connection_failed(const Peer& peer, std::string_view cause, Instant now) = 0;
  // There is no outgoing connection and none is being tried. The next packet should call connect().
  virtual void connection_closed(const Peer& peer, std::string_view cause, Instant now) = 0;

 protected:
  ~ConnectionOwner() = default;
};

}  // namespace ipoib::fabric
