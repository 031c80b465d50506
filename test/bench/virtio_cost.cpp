// For test/bench/host-path: what TCP costs a worker in its virtio-user queue, with DPDK's net_vhost
// as the host. Only the worker's calls are timed.
//
//   virtio-cost [--json] [--rounds N] [--case NAME]
#include <rte_cycles.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "base/log.hpp"
#include "host/virtio_device.hpp"
#include "support/start_eal.hpp"
#include "unit/port/tcp_flow.hpp"
#include "unit/port/vhost_peer.hpp"

namespace ipoib {
namespace {

struct Case {
  std::string_view name;
  bool ipv6 = false;
  uint16_t mtu = 2044;
  unsigned flows = 1;  // on the way to the host they take turns, packet by packet
  bool bulk = true;    // or else the host sends no super-packets
};

constexpr std::array cases{
    Case{"ipv4"},
    Case{"ipv6", true},
    Case{"mtu-1500", false, 1500},
    Case{"mtu-4092", false, 4092},
    Case{"mtu-9000", false, 9000},
    Case{"mtu-65520", false, 65520},
    Case{"flows-4", false, 2044, 4},
    Case{"flows-16", false, 2044, 16},
    Case{"flows-256", false, 2044, 256},
    Case{"small", false, 64, 256, false},
};

constexpr unsigned buffers_per_round = 256;  // half of a ring
constexpr unsigned warm_up_rounds = 16;
constexpr size_t bursts_on_the_link = 8;

// The thread moves to another CPU to play the host and the link. So the worker finds no data in its
// own core's caches, and two threads need not be scheduled at once.
class Cpus {
 public:
  Cpus() {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) cpus_.push_back(cpu);
    }
  }
  void be_worker() const { move_to(cpus_.back()); }
  void be_far_end() const { move_to(cpus_.front()); }

 private:
  static void move_to(int cpu) {
    cpu_set_t one{};
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
  }

  std::vector<int> cpus_;
};

// What one round carries: IP packets as a link has them, and as the host's TCP would send them.
struct Traffic {
  struct Write {
    VnetHeader request;
    ByteVector packet;
  };

  std::vector<Write> writes;
  std::vector<ByteVector> segments;  // of the writes
  std::vector<ByteVector> arrivals;  // from the link
  size_t segment_size;

  explicit Traffic(const Case& plan) {
    const size_t headers = Flow{plan.ipv6}.headers_size();
    segment_size = plan.mtu - headers;
    const size_t per_write = plan.bulk ? (65535 - headers) / segment_size : 1;
    const auto buffers = [](size_t bytes) { return bytes / standard_buffer_bytes + 1; };
    const auto packet = [&](size_t flow, size_t index, size_t count, bool partial) {
      return Flow{plan.ipv6, uint16_t(1000 + flow % plan.flows)}.packet(
          index * segment_size, count * segment_size, index, TcpHeader::ack, partial);
    };
    for (size_t i = 0; i < buffers_per_round / buffers(per_write * plan.mtu); ++i) {
      const size_t first = i / plan.flows * per_write;
      VnetHeader request = Flow{plan.ipv6}.request(segment_size);
      if (per_write == 1) request.segmentation = VnetHeader::none;
      writes.push_back({request, packet(i, first, per_write, true)});
      for (size_t k = 0; k < per_write; ++k) segments.push_back(packet(i, first + k, 1, false));
    }
    for (size_t i = 0; i < buffers_per_round / buffers(plan.mtu); ++i) {
      arrivals.push_back(packet(i, i / plan.flows, 1, false));
    }
  }
};

struct Figure {
  double ns_per_packet;
  double gbps;
  double packets_per_frame;
};

class Rig {
 public:
  Rig(const Case& plan, rte_mempool* pool)
      : plan_(plan),
        traffic_(plan),
        pool_(pool),
        device_(peer_.back_end(), {.mtu = plan.mtu, .mac = {{2, 0, 0, 0, 0, 2}}}) {
    device_.start(std::array{QueueContext{pool, &drops_}});
    peer_.await(device_, pool);
  }
  ~Rig() {
    for (Sent& sent : link_) free_packets({sent.packets.data(), sent.count});
  }

  Figure from_host(const Cpus& cpus, unsigned rounds) {
    const double ns = median_ns(rounds, [&](bool check) { return receive_round(cpus, check); });
    return figure(ns, traffic_.segments.size(), traffic_.writes.size());
  }

  Figure to_host(const Cpus& cpus, unsigned rounds) {
    const double ns = median_ns(rounds, [&](bool /*check*/) { return send_round(cpus); });
    return figure(ns, traffic_.arrivals.size(), frames_delivered_);
  }

  // Only summing what the other CPU wrote, which both GSO and GRO must do. It varies with how far
  // apart the two cores are.
  double checksum_gbps(const Cpus& cpus, unsigned rounds) {
    const double ns = median_ns(rounds, [&](bool /*check*/) { return sum_round(cpus); });
    return figure(ns, traffic_.arrivals.size(), 1).gbps;
  }

 private:
  struct Sent {
    std::array<rte_mbuf*, burst_size> packets;
    unsigned count = 0;
  };

  // Comparing bytes between the worker's calls disturbs its caches, so those rounds do not count.
  static double median_ns(unsigned rounds, const auto& round) {
    std::vector<uint64_t> cycles;
    for (unsigned i = 0; cycles.size() < rounds; ++i) {
      const bool check = i < warm_up_rounds || i % 8 == 0;
      const uint64_t took = round(check);
      if (!check) cycles.push_back(took);
    }
    std::ranges::sort(cycles);
    return 1e9 * double(cycles[rounds / 2]) / double(rte_get_tsc_hz());
  }

  Figure figure(double ns, size_t packets, size_t frames) const {
    return {ns / double(packets), 8.0 * plan_.mtu * double(packets) / ns,
            double(packets) / double(frames)};
  }

  void require(bool holds, std::string_view fault) const {
    if (!holds) throw Error("{}: {}", plan_.name, fault);
  }

  // The packets are freed some bursts later, as a link's send queue would.
  uint64_t receive_round(const Cpus& cpus, bool check) {
    cpus.be_far_end();
    for (const auto& [request, packet] : traffic_.writes) {
      require(peer_.send(0, request, packet), "the ring from the host is full");
    }
    cpus.be_worker();
    size_t received = 0;
    const uint64_t start = rte_rdtsc_precise();
    while (received < traffic_.segments.size()) {
      Sent& sent = link_[bursts_++ % link_.size()];
      free_packets({sent.packets.data(), sent.count});
      sent.count = device_.queue(0).receive(sent.packets.data());
      require(sent.count != 0, "a packet from the host was lost");
      for (size_t i = 0; check && i < sent.count; ++i) {
        require(contents_of(sent.packets[i]) == traffic_.segments.at(received + i),
                "a packet from the host is not what TCP would have sent");
      }
      received += sent.count;
    }
    return rte_rdtsc_precise() - start;
  }

  // A device writes the data, but only the worker writes the two cache lines of an mbuf.
  std::vector<rte_mbuf*> arrive(const Cpus& cpus) {
    cpus.be_far_end();
    std::vector<rte_mbuf*> packets;
    packets.reserve(traffic_.arrivals.size());
    for (const ByteVector& bytes : traffic_.arrivals) packets.push_back(packet_of(bytes, 0, pool_));
    cpus.be_worker();
    for (rte_mbuf* packet : packets) {
      packet->packet_type = plan_.ipv6 ? kind_ipv6 : kind_ipv4;
      for (rte_mbuf* part = packet; part != nullptr; part = part->next) part->tx_offload = 0;
    }
    return packets;
  }

  uint64_t sum_round(const Cpus& cpus) {
    std::vector<rte_mbuf*> packets = arrive(cpus);
    std::vector<Bytes> parts;
    for (const rte_mbuf* part : packets) {
      for (; part != nullptr; part = part->next) parts.emplace_back(first_segment(part));
    }
    parts.emplace_back();
    Checksum sum;
    const uint64_t start = rte_rdtsc_precise();
    for (size_t i = 1; i < parts.size(); ++i) sum = add_payload(sum, parts[i - 1], parts[i].data());
    const uint64_t took = rte_rdtsc_precise() - start;
    [[maybe_unused]] const volatile uint16_t used = sum.finish();
    free_packets(packets);
    return took;
  }

  uint64_t send_round(const Cpus& cpus) {
    std::vector<rte_mbuf*> packets = arrive(cpus);
    size_t sent = 0;
    const uint64_t start = rte_rdtsc_precise();
    for (size_t at = 0; at < packets.size(); at += burst_size) {
      const size_t count = std::min<size_t>(burst_size, packets.size() - at);
      sent += device_.queue(0).send(0, {&packets[at], count}, nullptr);
    }
    const uint64_t took = rte_rdtsc_precise() - start;
    require(sent == packets.size(), "a packet for the host was dropped");
    cpus.be_far_end();
    check_delivery(peer_.receive(0));
    return took;
  }

  // Every flow must arrive whole and in order, however it was merged.
  void check_delivery(const std::vector<VhostPeer::Frame>& frames) {
    const Flow model{plan_.ipv6};
    const size_t size = traffic_.segment_size;
    std::vector<size_t> next(plan_.flows);
    size_t packets = 0;
    for (const VhostPeer::Frame& frame : frames) {
      const uint16_t port = load<Be16>(&frame.packet.at(model.tcp_start()));
      size_t& index = next.at(port - 1000);
      const size_t count = (frame.packet.size() - model.headers_size()) / size;
      const bool merged = count > 1;
      ByteVector& expected = expected_[{port, index, count}];
      if (expected.empty()) {
        expected = Flow{plan_.ipv6, port}.packet(index * size, count * size, index, TcpHeader::ack,
                                                 merged);
      }
      require(frame.packet == expected && frame.needs_checksum == merged &&
                  frame.segment_size == (merged ? size : 0),
              "the host got other bytes than were sent");
      index += count;
      packets += count;
    }
    require(packets == traffic_.arrivals.size(), "a packet for the host was lost");
    frames_delivered_ = frames.size();
  }

  Case plan_;
  Traffic traffic_;
  rte_mempool* pool_;
  Drops drops_;
  VhostPeer peer_{1};
  VirtioDevice device_;
  std::array<Sent, bursts_on_the_link> link_{};
  size_t bursts_ = 0;
  std::map<std::tuple<uint16_t, size_t, size_t>, ByteVector> expected_;
  size_t frames_delivered_ = 0;
};

struct Options {
  bool json = false;
  unsigned rounds = 101;
  std::vector<Case> chosen{cases.begin(), cases.end()};

  explicit Options(std::span<char*> words) {
    for (size_t i = 0; i < words.size(); ++i) {
      const std::string_view word = words[i];
      if (word == "--json") {
        json = true;
        continue;
      }
      const std::string_view value = ++i < words.size() ? words[i] : "";
      if (word == "--rounds") {
        rounds = 0;
        if (std::from_chars(value.begin(), value.end(), rounds).ptr != value.end() || rounds == 0) {
          throw Error("--rounds takes a number from 1");
        }
      } else if (word == "--case") {
        std::erase_if(chosen, [&](const Case& plan) { return plan.name != value; });
        if (chosen.empty())
          throw Error("no case is named \"{}\": leave out --case to see all", value);
      } else {
        throw Error("the options are --json, --rounds N and --case NAME");
      }
    }
  }
};

std::string json_of(const Figure& figure) {
  return fmt::format(R"({{"gbps": {:.1f}, "ns_per_packet": {:.1f}, "packets_per_frame": {:.1f}}})",
                     figure.gbps, figure.ns_per_packet, figure.packets_per_frame);
}

void run(const Options& options) {
  const Cpus cpus;
  if (!start_eal()) throw Error("DPDK did not start");
  const Pool pool = create_pool(8191, standard_buffer_bytes, SOCKET_ID_ANY);
  constexpr std::string_view row = "{:<11}{:>16}{:>11}{:>14}{:>11}{:>15}{:>21}\n";
  std::string report;
  if (!options.json) {
    report = fmt::format(row, "CASE", "FROM HOST GB/S", "NS/PACKET", "TO HOST GB/S", "NS/PACKET",
                         "PACKETS/FRAME", "CHECKSUM ALONE GB/S");
  }
  const auto cell = [](double value) { return fmt::format("{:.1f}", value); };
  for (const Case& plan : options.chosen) {
    Rig rig(plan, pool.get());
    const Figure from = rig.from_host(cpus, options.rounds);
    const std::string checksum = cell(rig.checksum_gbps(cpus, options.rounds));
    const Figure to = rig.to_host(cpus, options.rounds);
    if (options.json) {
      report += fmt::format(R"({}  "{}": {{"from_host": {}, "to_host": {}, "checksum_gbps": {}}})",
                            report.empty() ? "{\n" : ",\n", plan.name, json_of(from), json_of(to),
                            checksum);
    } else {
      report +=
          fmt::format(row, plan.name, cell(from.gbps), cell(from.ns_per_packet), cell(to.gbps),
                      cell(to.ns_per_packet), cell(to.packets_per_frame), checksum);
    }
  }
  fmt::print("{}{}", report, options.json ? "\n}\n" : "");
}

}  // namespace
}  // namespace ipoib

int main(int argc, char** argv) try {
  ipoib::run(ipoib::Options({argv + 1, argv + argc}));
  return 0;
} catch (const std::exception& error) {
  ipoib::log::write(ipoib::log::Level::error, error.what());
  return 1;
}
