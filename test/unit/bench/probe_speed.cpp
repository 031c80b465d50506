// Times the generator and the sink of `dpdk-ipoib-bench throughput` alone: each burst goes straight
// from one to the other, with no engine and no device.
#include <fmt/core.h>

#include "bench/traffic/probe.hpp"
#include "device/buffers.hpp"
#include "support/start_eal.hpp"

namespace ipoib::bench {
namespace {

constexpr unsigned rounds = 1000;
constexpr unsigned bursts_per_round = 256;

double nanoseconds_per_packet(const auto& move_burst) {
  const Instant start = Clock::now();
  for (unsigned i = 0; i < bursts_per_round; ++i) move_burst();
  return double((Clock::now() - start) / 1ns) / (bursts_per_round * burst_size);
}

// Returns whether everything arrived.
bool time_case(rte_mempool* pool, Family family, unsigned frame_size, unsigned flows) {
  const IpAddress source =
      IpAddress::parse(family == Family::ipv4 ? "192.0.2.2" : "2001:db8::2").value();
  const TestPacket packet(source, source.plus(1), frame_size, 1);
  const Pacer flat_out(unpaced, 1h, burst_size);
  const Instant start = Clock::now();
  std::array<rte_mbuf*, burst_size> packets{};

  Sender lone_sender(packet, flat_out, 0, flows);
  const auto generate = [&] {
    free_packets({packets.data(), lone_sender.generate(packets.data(), pool, 0, start)});
  };
  Sender sender(packet, flat_out, 0, flows);
  const auto receiver = std::make_unique<Receiver>(packet, flows, 0, /*reflected=*/false);
  const auto generate_and_take = [&] {
    const Burst burst(packets.data(), sender.generate(packets.data(), pool, 0, start));
    receiver->take_intact(burst, Clock::now());
    free_packets(burst);
  };
  // The quickest of rounds that take turns, which other processes have disturbed least.
  double generator = INFINITY;
  double both = INFINITY;
  for (unsigned round = 0; round < rounds; ++round) {
    generator = std::min(generator, nanoseconds_per_packet(generate));
    both = std::min(both, nanoseconds_per_packet(generate_and_take));
  }

  fmt::print("{:4} {:6} {:6} {:10.1f} {:6.1f} {:6.1f}\n", name_of(family), frame_size, flows,
             generator, both - generator, both);
  return receiver->received.value() == uint64_t{rounds} * bursts_per_round * burst_size;
}

bool time_all() {
  const Pool pool = create_pool(4095, standard_buffer_bytes, SOCKET_ID_ANY);
  fmt::print("Nanoseconds a packet\nIP    Frame  Flows  Generator   Sink   Both\n");
  return time_case(pool.get(), Family::ipv4, 64, 256) &&
         time_case(pool.get(), Family::ipv4, 64, 1) &&
         time_case(pool.get(), Family::ipv4, 64, max_flows) &&
         time_case(pool.get(), Family::ipv6, smallest_frame(Family::ipv6), 256) &&
         time_case(pool.get(), Family::ipv4, 256, 256) &&
         time_case(pool.get(), Family::ipv4, 1518, 256);
}

}  // namespace
}  // namespace ipoib::bench

int main() {
  if (ipoib::start_eal() && ipoib::bench::time_all()) return 0;
  fmt::print(stderr, "DPDK did not start, or packets were lost\n");
  return 1;
}
