// A UDP echo service (RFC 862) on an InfiniBand interface, for IPv4 and IPv6, with no kernel in
// the way. The interface needs `host = false`, as in udp_echo.toml.
//
//   g++ -std=c++20 -O2 udp_echo.cpp -o udp-echo $(pkg-config --cflags --libs dpdk-ipoib)
//   ./udp-echo -l 0-1 -- udp_echo.toml ipoib0
#include <rte_eal.h>
#include <rte_ip.h>
#include <rte_udp.h>

#include <csignal>
#include <cstdio>
#include <dpdk-ipoib/engine.hpp>
#include <stdexcept>

namespace {

constexpr uint16_t echo_port = 7;
constexpr uint8_t hop_limit = 64;

// DPDK's headers are packed, so std::swap cannot take their fields.
bool turn_udp_around(rte_mbuf* packet, size_t offset) {
  if (packet->data_len < offset + sizeof(rte_udp_hdr)) return false;
  auto* udp = rte_pktmbuf_mtod_offset(packet, rte_udp_hdr*, offset);
  // Not to another service, which might answer in turn for ever.
  const bool is_client = rte_be_to_cpu_16(udp->src_port) >= 1024;
  if (rte_be_to_cpu_16(udp->dst_port) != echo_port || !is_client) return false;
  udp->dst_port = udp->src_port;
  udp->src_port = rte_cpu_to_be_16(echo_port);
  return true;
}

// Swapping addresses and ports leaves the UDP checksum as right or as wrong as it was.
bool turn_around(rte_mbuf* packet) {
  if (auto* ip = rte_pktmbuf_mtod(packet, rte_ipv4_hdr*); ip->version == 4) {
    const bool is_fragment = (rte_be_to_cpu_16(ip->fragment_offset) & ~RTE_IPV4_HDR_DF_FLAG) != 0;
    if (ip->next_proto_id != IPPROTO_UDP || is_fragment) return false;
    if (!turn_udp_around(packet, rte_ipv4_hdr_len(ip))) return false;
    const rte_be32_t client = ip->src_addr;
    ip->src_addr = ip->dst_addr;
    ip->dst_addr = client;
    ip->time_to_live = hop_limit;
    ip->hdr_checksum = 0;
    ip->hdr_checksum = rte_ipv4_cksum(ip);
    return true;
  }
  auto* ip = rte_pktmbuf_mtod(packet, rte_ipv6_hdr*);
  if (ip->proto != IPPROTO_UDP || !turn_udp_around(packet, sizeof *ip)) return false;
  std::swap(ip->src_addr, ip->dst_addr);
  ip->hop_limits = hop_limit;
  return true;
}

class EchoService final : public dpdk_ipoib::Host {
  void receive(dpdk_ipoib::Port& port, dpdk_ipoib::Burst packets) noexcept override {
    for (rte_mbuf* packet : packets) {
      if (!dpdk_ipoib::came_to_group(packet) && turn_around(packet)) {
        port.send(packet);
      } else {
        port.decline(packet);
      }
    }
  }
};

volatile std::sig_atomic_t interrupted = 0;

}  // namespace

int main(int argc, char** argv) try {
  const int used = rte_eal_init(argc, argv);
  if (used < 0 || argc - used != 3) {
    throw std::runtime_error("usage: udp-echo [EAL options] -- FILE INTERFACE");
  }
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { interrupted = 1; });
  {
    EchoService service;
    dpdk_ipoib::Engine engine({.config_file = argv[used + 1]});
    engine.attach(argv[used + 2], service);
    engine.run([&] {
      if (interrupted != 0) engine.stop();
    });
  }
  return rte_eal_cleanup();
} catch (const std::exception& error) {
  std::fprintf(stderr, "udp-echo: %s\n", error.what());
  return 1;
}
