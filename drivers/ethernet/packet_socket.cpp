#include "ethernet/packet_socket.hpp"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <sys/socket.h>

#include <array>

#include "base/error.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

// The slot's own header, the VnetHeader, the Ethernet header and a tag.
constexpr uint32_t slot_overhead = 128;
constexpr int socket_buffer_bytes = 4 << 20;

// Only the real root may pass the system's limit.
void enlarge(int fd, int forced_option, int option) {
  const int size = socket_buffer_bytes;
  if (setsockopt(fd, SOL_SOCKET, forced_option, &size, sizeof size) == 0) return;
  setsockopt(fd, SOL_SOCKET, option, &size, sizeof size);
}

}  // namespace

template <typename T>
void PacketSocket::set(int option, const T& value) {
  check(setsockopt(fd(), SOL_PACKET, option, &value, sizeof value) == 0);
}

PacketSocket::PacketSocket(const KernelInterface& interface, uint16_t mtu, Kind kind,
                           const PacketSocket* sibling)
    : interface_(interface),
      socket_(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)),
      slot_bytes_((mtu + slot_overhead + 63) / 64 * 64) {
  check(bool(socket_));
  set<int>(PACKET_VERSION, TPACKET_V2);
  if (kind == Kind::general) set<int>(PACKET_VNET_HDR, 1);
  attach_filter(kind);
  // This takes our frames past the filter that silences the kernel, and past our own receivers.
  set<int>(PACKET_QDISC_BYPASS, 1);
  // A frame too long for its slot is also queued whole, for recv().
  set<int>(PACKET_COPY_THRESH, 1);
  enlarge(fd(), SO_RCVBUFFORCE, SO_RCVBUF);
  enlarge(fd(), SO_SNDBUFFORCE, SO_SNDBUF);
  const sockaddr_ll address{
      .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL), .sll_ifindex = interface.index()};
  check(bind(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  if (kind == Kind::general) join_fanout(sibling);
}

void PacketSocket::close() noexcept {
  if (ring_ != nullptr) munmap(std::exchange(ring_, nullptr), ring_bytes);
  socket_ = {};
}

// The kernel has taken any VLAN tag out by then. A jump counts the instructions that it skips.
void PacketSocket::attach_filter(Kind kind) {
  constexpr uint32_t ip = sizeof(EthernetHeader);
  const uint32_t kept_of_sctp = kind == Kind::sctp ? UINT32_MAX : 0;
  auto program = std::to_array<sock_filter>({
      {BPF_LD | BPF_W | BPF_LEN, 0, 0, 0},
      {BPF_JMP | BPF_JGE | BPF_K, 0, 8, ip + sizeof(Ipv4Header)},
      {BPF_LD | BPF_H | BPF_ABS, 0, 0, offsetof(EthernetHeader, ether_type)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 2, ETH_P_IP},
      {BPF_LD | BPF_B | BPF_ABS, 0, 0, ip + offsetof(Ipv4Header, protocol)},
      {BPF_JMP | BPF_JA, 0, 0, 2},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 3, ETH_P_IPV6},
      {BPF_LD | BPF_B | BPF_ABS, 0, 0, ip + offsetof(Ipv6Header, next_header)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, ip_protocol::sctp},
      {BPF_RET | BPF_K, 0, 0, kept_of_sctp},
      {BPF_RET | BPF_K, 0, 0, ~kept_of_sctp},
  });
  const sock_fprog filter{.len = program.size(), .filter = program.data()};
  check(setsockopt(fd(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0);
}

// Without rollover, which would reorder a flow.
void PacketSocket::join_fanout(const PacketSocket* sibling) {
  if (sibling != nullptr) {
    set<uint32_t>(PACKET_FANOUT, sibling->fanout_group_ | PACKET_FANOUT_HASH << 16);
  } else {
    set<uint32_t>(PACKET_FANOUT, (PACKET_FANOUT_HASH | PACKET_FANOUT_FLAG_UNIQUEID) << 16);
  }
  socklen_t size = sizeof fanout_group_;
  check(getsockopt(fd(), SOL_PACKET, PACKET_FANOUT, &fanout_group_, &size) == 0);
  fanout_group_ &= 0xffff;
}

void PacketSocket::map_ring() {
  constexpr unsigned blocks = ring_bytes / block_bytes;
  set(PACKET_RX_RING, tpacket_req{.tp_block_size = block_bytes,
                                  .tp_block_nr = blocks,
                                  .tp_frame_size = slot_bytes_,
                                  .tp_frame_nr = unsigned(block_bytes / slot_bytes_) * blocks});
  void* ring = mmap(nullptr, ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd(), 0);
  check(ring != MAP_FAILED);
  ring_ = static_cast<uint8_t*>(ring);
}

void PacketSocket::listen_to(uint16_t kind, bool wanted, std::optional<MacAddress> mac) {
  packet_mreq request{.mr_ifindex = interface_.index(), .mr_type = kind};
  if (mac) {
    request.mr_alen = sizeof *mac;
    store(request.mr_address, *mac);
  }
  set(wanted ? PACKET_ADD_MEMBERSHIP : PACKET_DROP_MEMBERSHIP, request);
}

unsigned PacketSocket::take_missed() const {
  tpacket_stats stats{};
  socklen_t size = sizeof stats;
  getsockopt(fd(), SOL_PACKET, PACKET_STATISTICS, &stats, &size);
  return stats.tp_drops;
}

void PacketSocket::check(bool succeeded) const {
  if (succeeded) return;
  const int code = errno;
  throw Error("cannot open a packet socket on {}: {}{}", interface_.name(), error_text(code),
              code == EPERM ? "; run as root, or with CAP_NET_RAW" : "");
}

}  // namespace ipoib
