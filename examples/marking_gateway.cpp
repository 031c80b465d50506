// The whole gateway, with a packet stage of its own: it gives NFS over IPv4 the DSCP AF31, and
// drops any other IPv4 packet that claims that class. dpdk-ipoib-ctl works on it as on the daemon.
//
//   g++ -std=c++20 -O2 marking_gateway.cpp -o gateway $(pkg-config --cflags --libs dpdk-ipoib)
//   ./gateway -l 0-7 -- gateway.toml /run/dpdk-ipoib/control.sock
#include <rte_eal.h>
#include <rte_ip.h>
#include <rte_udp.h>

#include <csignal>
#include <cstdio>
#include <dpdk-ipoib/engine.hpp>
#include <stdexcept>

namespace {

constexpr rte_be16_t nfs_port = RTE_BE16(2049);
constexpr uint8_t af31 = 26;

bool is_nfs(const rte_mbuf* packet, const rte_ipv4_hdr* ip) {
  if (ip->next_proto_id != IPPROTO_TCP && ip->next_proto_id != IPPROTO_UDP) return false;
  const size_t offset = rte_ipv4_hdr_len(ip);
  if (packet->data_len < offset + sizeof(rte_udp_hdr)) return false;
  // TCP has its ports in the same place.
  const auto* ports = rte_pktmbuf_mtod_offset(packet, const rte_udp_hdr*, offset);
  return ports->src_port == nfs_port || ports->dst_port == nfs_port;
}

class NfsMarker final : public dpdk_ipoib::Stage {
  uint32_t process(unsigned /*worker*/, dpdk_ipoib::Burst packets) noexcept override {
    uint32_t to_drop = 0;
    for (size_t i = 0; i < packets.size(); ++i) {
      auto* ip = rte_pktmbuf_mtod(packets[i], rte_ipv4_hdr*);
      // Only the first fragment has ports.
      if (ip->version != 4 || (ip->fragment_offset & RTE_BE16(RTE_IPV4_HDR_OFFSET_MASK)) != 0) {
        continue;
      }
      if (is_nfs(packets[i], ip)) {
        ip->type_of_service = af31 << 2 | (ip->type_of_service & 3);  // ECN stays
        ip->hdr_checksum = 0;
        ip->hdr_checksum = rte_ipv4_cksum(ip);
      } else if (ip->type_of_service >> 2 == af31) {
        to_drop |= 1U << i;
      }
    }
    return to_drop;
  }
};

volatile std::sig_atomic_t interrupted = 0;

}  // namespace

int main(int argc, char** argv) try {
  const int used = rte_eal_init(argc, argv);
  if (used < 0 || argc - used != 3) {
    throw std::runtime_error("usage: marking-gateway [EAL options] -- FILE SOCKET");
  }
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { interrupted = 1; });
  {
    NfsMarker marker;
    dpdk_ipoib::Engine engine(
        {.config_file = argv[used + 1], .control_socket = argv[used + 2], .stage = &marker});
    engine.run([&] {
      if (interrupted != 0) engine.stop();
    });
  }
  return rte_eal_cleanup();
} catch (const std::exception& error) {
  std::fprintf(stderr, "marking-gateway: %s\n", error.what());
  return 1;
}
