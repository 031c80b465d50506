#include "infiniband/soft/switch.hpp"

#include <algorithm>
#include <array>

#include "protocol/wire/nd.hpp"

namespace ipoib::hca::soft {
namespace {

constexpr uint8_t receiving_states = join_state::full | join_state::non_member;

// InfiniBand Architecture volume 1, section 8.3.
struct Grh {
  Be32 version_class_and_flow;
  Be16 payload_length;
  uint8_t next_header;
  uint8_t hop_limit;
  Gid sgid;
  Gid dgid;
};
static_assert(sizeof(Grh) == grh_size);

// Without a GRH, hardware leaves these bytes undefined. 0xff catches code that reads them.
std::array<uint8_t, grh_size> headroom_for(const Envelope& envelope, uint32_t length) noexcept {
  constexpr uint32_t transport_overhead = 24;
  constexpr uint8_t transport_header = 0x1b;
  std::array<uint8_t, grh_size> bytes{};
  bytes.fill(0xff);
  if (envelope.has_grh) {
    store(bytes.data(), Grh{0x6000'0000, uint16_t((length + 3) / 4 * 4 + transport_overhead),
                            transport_header, 0, envelope.sgid, envelope.dgid});
  }
  return bytes;
}

// Whether a sink takes the frame that starts so: IP, but not neighbour discovery.
bool is_for_sink(Bytes frame) noexcept {
  if (frame.size() < sizeof(IpoibHeader)) return false;
  const EtherType type{uint16_t{load<Be16>(frame.data())}};
  return type == EtherType::ipv4 ||
         (type == EtherType::ipv6 && !is_neighbour_message(frame.subspan(sizeof(IpoibHeader))));
}

// Writes into buffers that are known to have room.
class Scatter {
 public:
  Scatter(const ibv_sge* buffers, bool evicts) : buffer_(buffers), evicts_(evicts) {}

  // With no source, it passes over the bytes.
  void write(const uint8_t* from, uint32_t length) noexcept {
    while (length != 0) {
      if (used_ == buffer_->length) {
        ++buffer_;
        used_ = 0;
        continue;
      }
      const uint32_t part = std::min(length, buffer_->length - used_);
      if (from != nullptr) {
        std::memcpy(bytes_at(buffer_->addr) + used_, from, part);
        if (evicts_) evict(bytes_at(buffer_->addr) + used_, part);
        from += part;
      }
      used_ += part;
      length -= part;
    }
  }

 private:
  const ibv_sge* buffer_;
  bool evicts_;
  uint32_t used_ = 0;
};

ibv_wc_status check_buffers(const Qp& qp, std::span<const ibv_sge> buffers,
                            uint32_t length) noexcept {
  uint64_t room = 0;
  for (const ibv_sge& buffer : buffers) {
    if (room >= length) break;
    if (!device_of(qp).is_registered(buffer)) return IBV_WC_LOC_PROT_ERR;
    room += buffer.length;
  }
  if (room >= length) return IBV_WC_SUCCESS;
  device_of(qp).subnet.misuses.add("QP {:#x}: a receive buffer is {} bytes too small", qp.qp_num,
                                   length - room);
  return IBV_WC_LOC_LEN_ERR;
}

ibv_wc fill(const Qp& qp, const ibv_sge* entry, const Envelope& envelope, const Message& message,
            Writes writes) noexcept {
  const uint32_t headroom = qp.is_reliable() ? 0 : grh_size;
  const auto status = check_buffers(qp, {entry + 1, entry->length}, headroom + message.length);
  if (status != IBV_WC_SUCCESS) return failed_completion(qp, entry->addr, status);

  Scatter scatter(entry + 1, writes == Writes::evicted);
  const bool fills_headroom = envelope.has_grh || writes == Writes::garbage_too;
  scatter.write(fills_headroom ? headroom_for(envelope, message.length).data() : nullptr, headroom);
  for (const ibv_sge& segment : message.segments) {
    scatter.write(bytes_at(segment.addr), segment.length);
  }
  return {.wr_id = entry->addr,
          .opcode = IBV_WC_RECV,
          .byte_len = headroom + message.length,
          .qp_num = qp.qp_num,
          .src_qp = uint32_t(envelope.source),
          .wc_flags = headroom != 0 && envelope.has_grh ? unsigned{IBV_WC_GRH} : 0,
          .pkey_index = qp.pkey_index,
          .slid = uint16_t(envelope.slid),
          .sl = envelope.sl};
}

std::optional<Loss> offer(Qp* qp, const Envelope& envelope, const Message& message) noexcept {
  if (qp == nullptr || qp->is_reliable() || !qp->can_receive()) return Loss::no_qp;
  if (message.length > device_of(*qp).port.spec.mtu) return Loss::too_long;
  if (!envelope.pkey.matches(qp->pkey())) return Loss::bad_pkey;
  if (envelope.qkey != qp->qkey) return Loss::bad_qkey;
  if (place(*qp, envelope, message) != Verdict::no_buffer) return std::nullopt;
  device_of(*qp).port.overruns.fetch_add(1, std::memory_order_relaxed);
  return Loss::no_buffer;
}

bool post_to_hosts(Qp& sender, const Envelope& envelope, HostIndex host,
                   const Message& message) noexcept {
  Device& device = device_of(sender);
  if (!device.subnet.for_hosts.push(envelope, host, message)) return false;
  device.bell.raise(Bell::fabric_work);
  return true;
}

bool give_to_host(Qp& sender, const Envelope& envelope, HostIndex host,
                  const Message& message) noexcept {
  Subnet& subnet = device_of(sender).subnet;
  std::array<uint8_t, sizeof(IpoibHeader) + sizeof(Ipv6Header) + 1> start{};
  if (subnet.sample_one_in == 0 || !is_for_sink(message.copy_to(start))) {
    return post_to_hosts(sender, envelope, host, message);
  }
  sender.sunk.add();
  if (++sender.since_sample >= subnet.sample_one_in && subnet.samples) {
    sender.since_sample = 0;
    subnet.samples->push(envelope, host, message);
  }
  return true;
}

std::optional<Loss> offer_to_host(Qp& sender, const Envelope& envelope, HostIndex host,
                                  const Message& message) noexcept {
  const Subnet& subnet = device_of(sender).subnet;
  const Station station = subnet.station_at(envelope.dlid);
  const PartitionSpec* partition = subnet.partition(station.pkey);
  if (envelope.has_grh && envelope.dgid != subnet.hosts[host].gid) return Loss::no_route;
  if (envelope.destination != station.qpn) return Loss::no_qp;
  if (message.length > station.mtu) return Loss::too_long;
  if (partition == nullptr || !envelope.pkey.matches(station.pkey)) return Loss::bad_pkey;
  if (envelope.qkey != partition->qkey) return Loss::bad_qkey;
  if (!give_to_host(sender, envelope, host, message)) return Loss::host_backlog;
  return std::nullopt;
}

std::optional<Loss> forward_unicast(Subnet& subnet, Qp* sender, const Envelope& envelope,
                                    const Message& message) noexcept {
  if (const Port* port = subnet.port_at(envelope.dlid)) {
    if (envelope.has_grh && envelope.dgid != port->gid) return Loss::no_route;
    return offer(find_qp(*port, envelope.destination), envelope, message);
  }
  const auto host = subnet.host_at(envelope.dlid);
  if (!host || sender == nullptr) return Loss::no_route;
  return offer_to_host(*sender, envelope, *host, message);
}

void offer_to_attached(Subnet& subnet, const Port& port, const Envelope& envelope,
                       const Message& message) noexcept {
  const auto attached = port.attachments.find(envelope.dgid);
  if (attached == port.attachments.end()) return;
  for (const Attachment& attachment : attached->second) {
    if (attachment.mlid != envelope.dlid) continue;
    if (const auto loss = offer(attachment.qp, envelope, message)) subnet.lose(*loss);
  }
}

std::optional<Loss> forward_multicast(Subnet& subnet, Qp* sender, const Envelope& envelope,
                                      const Message& message) noexcept {
  if (!envelope.has_grh) return Loss::no_route;
  // The adapter loops it back by itself, so hearing one's own packet proves no membership.
  const Port* origin = sender == nullptr ? nullptr : &device_of(*sender).port;
  if (origin != nullptr) offer_to_attached(subnet, *origin, envelope, message);

  const Group* group = subnet.group(envelope.dgid);
  if (group == nullptr || group->record.mlid != envelope.dlid) return Loss::no_route;
  if (origin != nullptr && group->join_states[origin->index] == 0) return Loss::not_joined;
  if (message.length > mtu_bytes(group->record.mtu.code)) return Loss::too_long;
  for (const Port& port : subnet.ports) {
    if (&port != origin && port.is_active() &&
        (group->join_states[port.index] & receiving_states) != 0) {
      offer_to_attached(subnet, port, envelope, message);
    }
  }
  if (sender == nullptr || group->hosts.empty()) return std::nullopt;
  if (envelope.qkey != group->record.qkey) return Loss::bad_qkey;
  if (!post_to_hosts(*sender, envelope, 0, message)) return Loss::host_backlog;
  return std::nullopt;
}

Verdict refuse_path_mtu(Subnet& subnet, const Envelope& envelope) noexcept {
  subnet.misuses.add("QP {:#x}: its path MTU of {} is not its peer's, or exceeds a port's",
                     uint32_t(envelope.source), envelope.path_mtu);
  return Verdict::refused;
}

Verdict reach_qp(Subnet& subnet, const Port& port, const Envelope& envelope,
                 const Message& message) noexcept {
  Qp* peer = find_qp(port, envelope.destination);
  if (peer == nullptr || !peer->is_reliable() || !peer->can_receive() ||
      peer->peer_qpn != envelope.source || peer->peer.dlid != envelope.slid ||
      !envelope.pkey.matches(peer->pkey()) || peer->expected_psn != envelope.psn) {
    return Verdict::unreachable;
  }
  if (peer->path_mtu != envelope.path_mtu || envelope.path_mtu > port.spec.mtu) {
    return refuse_path_mtu(subnet, envelope);
  }
  if (!std::exchange(peer->established, true) && peer->actual_state == IBV_QPS_RTR) {
    peer->raise(IBV_EVENT_COMM_EST);
  }
  const Verdict verdict = place(*peer, envelope, message);
  if (verdict == Verdict::delivered) peer->expected_psn = envelope.psn_after(message.length);
  return verdict;
}

Verdict reach_host(Qp& sender, HostIndex host, const Envelope& envelope,
                   const Message& message) noexcept {
  Subnet& subnet = device_of(sender).subnet;
  const auto found = subnet.host_qps.find(envelope.destination);
  if (found == subnet.host_qps.end()) return Verdict::unreachable;
  HostQp& peer = found->second;
  if (peer.host != host || peer.peer_qpn != envelope.source || peer.peer_lid != envelope.slid) {
    return Verdict::unreachable;
  }
  if (peer.opened_by_host) {
    subnet.misuses.add("QP {:#x}: a send on a connection that host {} opened", sender.qp_num, host);
    return Verdict::refused;
  }
  if (!envelope.pkey.matches(subnet.station_at(envelope.dlid).pkey) ||
      peer.expected_psn != envelope.psn) {
    return Verdict::unreachable;
  }
  if (peer.path_mtu != envelope.path_mtu || envelope.path_mtu > subnet.hosts[host].mtu) {
    return refuse_path_mtu(subnet, envelope);
  }
  if (message.length > peer.receive_size) {
    subnet.misuses.add("QP {:#x}: {} bytes exceed the receive size of host {}", sender.qp_num,
                       message.length, host);
    return Verdict::refused;
  }
  if (!give_to_host(sender, envelope, host, message)) return Verdict::congested;
  peer.expected_psn = envelope.psn_after(message.length);
  return Verdict::delivered;
}

}  // namespace

Qp* find_qp(const Port& port, Qpn qpn) noexcept {
  const auto found = port.qps.find(qpn);
  return found == port.qps.end() ? nullptr : found->second;
}

Verdict place(Qp& qp, const Envelope& envelope, const Message& message, Writes writes) noexcept {
  ReceiveQueue& queue = qp.receives();
  Cq& cq = qp.receive_completions();
  std::unique_lock hold(queue.lock);
  const ibv_sge* entry = queue.take(device_of(qp).subnet.misuses);
  if (entry == nullptr) return Verdict::no_buffer;
  const bool in_cqe = qp.is_reliable() && cq.ring && message.length <= cq.ring->scatter_limit();
  const ibv_wc wc =
      fill(qp, entry, envelope, in_cqe ? Message{{}, message.length} : message, writes);
  const bool completed =
      cq.push(qp, {wc}, in_cqe && wc.status == IBV_WC_SUCCESS ? &message : nullptr, writes);
  hold.unlock();
  if (completed && wc.status == IBV_WC_SUCCESS) return Verdict::delivered;
  if (completed) {
    qp.stop();
  } else {
    qp.fail();
  }
  return Verdict::refused;
}

void forward_datagram(Subnet& subnet, Qp* sender, const Envelope& envelope,
                      const Message& message) noexcept {
  std::optional<Loss> loss;
  // What a port sends to itself never reaches the wire.
  if (envelope.dlid != envelope.slid &&
      (sender == nullptr ? subnet.dice : sender->dice).chance(subnet.data_loss_percent)) {
    loss = Loss::injected;
  } else if (sender != nullptr && !device_of(*sender).port.is_active()) {
    loss = Loss::no_route;
  } else if (envelope.is_multicast()) {
    loss = forward_multicast(subnet, sender, envelope, message);
  } else {
    loss = forward_unicast(subnet, sender, envelope, message);
  }
  if (loss) subnet.lose(*loss);
}

Verdict forward_reliable(Subnet& subnet, Qp* sender, const Envelope& envelope,
                         const Message& message) noexcept {
  if (sender != nullptr && !device_of(*sender).port.is_active()) return Verdict::unreachable;
  if ((sender == nullptr ? subnet.dice : sender->dice).chance(subnet.data_loss_percent)) {
    subnet.lose(Loss::injected);
    return Verdict::unreachable;
  }
  if (const Port* port = subnet.port_at(envelope.dlid)) {
    return reach_qp(subnet, *port, envelope, message);
  }
  const auto host = subnet.host_at(envelope.dlid);
  if (!host || sender == nullptr) return Verdict::unreachable;
  return reach_host(*sender, *host, envelope, message);
}

}  // namespace ipoib::hca::soft
