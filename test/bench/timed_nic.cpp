// net_timed: net_model for a stock DPDK program, whose forwarding thread it times as
// `dpdk-ipoib-bench cost` does its workers. Packets come from port 0 and must leave by port 1.
// Either may be net_ipoib's, with an embedded_load, which is linked in here.
//
//   --vdev net_timed0,frames=FOLDER,seconds=S[,cold=1] --vdev net_timed1
//   --vdev net_timed0,seconds=S --vdev net_ipoib0,...
//   --vdev net_ipoib0,... --vdev net_timed1,seconds=S
//
// When the time is up it prints one line of JSON and ends the process.
#include <ethdev_driver.h>
#include <ethdev_vdev.h>
#include <rte_kvargs.h>

#include <filesystem>
#include <fstream>

#include "bench/cost/model_nic.hpp"
#include "bench/cost/stopwatch.hpp"
#include "net/operations.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::bench::cost {
namespace {

// Long enough for net_ipoib to learn its peers.
constexpr Duration warm_up = 500ms;

// rte_exit() would wait for the forwarding thread, which calls this.
[[noreturn]] void give_up(std::string_view cause) {
  fmt::print(stderr, "{}\n", cause);
  _exit(EXIT_FAILURE);
}

template <typename T>
std::vector<T> read_file(const std::filesystem::path& path) {
  std::vector<T> values(std::filesystem::file_size(path) / sizeof(T));
  std::ifstream(path).read(reinterpret_cast<char*>(values.data()), std::ssize(values) * sizeof(T));
  return values;
}

class Run {
 public:
  // Where the program polls port 0.
  uint16_t receive(void* queue, rte_mbuf** packets, uint16_t room) {
    if (waiting_ <= 0) [[unlikely]]
      between_sections();
    const uint16_t count = inner_receive(queue, packets, room);
    waiting_ = count == 0 ? 0 : waiting_ - count;
    return count;
  }

  Frames frames;
  std::chrono::duration<double> duration{};
  eth_rx_burst_t inner_receive = nullptr;
  hca::soft::Fabric* fabric = nullptr;

 private:
  [[gnu::noinline]] void between_sections() {
    stopwatch_.stop();
    stopwatch_.note(fed_);
    fed_ = step_devices();
    waiting_ = int(fed_);
    if (Clock::now() >= next_ && delivered() != 0) is_warm_ ? finish() : begin();
    generated_ += fed_;
    stopwatch_.start();
  }

  uint32_t step_devices() {
    uint32_t fed = 0;
    if (fabric != nullptr && !stepper_ && fabric->resources(0).attachments != 0) {
      stepper_ = fabric->stepper(0, fabric->qpns(0).at(0));
    }
    if (stepper_) fed += stepper_(section_packets);
    if (ModelQueue* sink = model_queue(1, 0)) sink->drain([this](Bytes /*frame*/) { ++drained_; });
    if (ModelQueue* source = model_queue(0, 0)) {
      // At first, net_ipoib's hosts announce themselves.
      source->drain([this](Bytes /*frame*/) {
        if (is_warm_) give_up("a packet took the wrong port");
      });
      fed += source->deliver(frames, section_packets);
    }
    return fed;
  }

  uint64_t delivered() const { return drained_ + (fabric != nullptr ? fabric->counts(0).sunk : 0); }

  void begin() {
    if (next_ == Instant{}) {
      next_ = Clock::now() + (fabric != nullptr ? warm_up : warm_up / 10);
      return;
    }
    is_warm_ = true;
    next_ = Clock::now() + std::chrono::duration_cast<Duration>(duration);
    stopwatch_.clear();
    generated_ = 0;
    delivered_before_ = delivered();
  }

  [[noreturn]] void finish() {
    const uint64_t arrived = delivered() - delivered_before_;
    // l3fwd keeps back what does not fill a burst.
    if (arrived + section_packets < generated_) give_up("packets were lost");
    fmt::print("\n{{\"ns_per_packet\": {}, \"delivered\": {}}}\n",
               stopwatch_.nanoseconds() / double(generated_), arrived);
    std::fflush(stdout);
    _exit(EXIT_SUCCESS);
  }

  int waiting_ = 0;
  uint32_t fed_ = 0;
  uint64_t generated_ = 0;
  uint64_t drained_ = 0;
  uint64_t delivered_before_ = 0;
  bool is_warm_ = false;
  Instant next_;
  Stopwatch stopwatch_;
  hca::soft::Fabric::Stepper stepper_;
};

Run run;
eth_dev_ops timed_operations;
eth_rx_queue_setup_t inner_queue_setup;

// Without hugepages, DPDK starts each buffer on a page of its own, so a burst fights over a few
// cache sets. This twin is laid out as it would be on hugepages, and as the gateway's pool is.
rte_mempool* packed_like(rte_mempool* pool) {
  if ((pool->flags & RTE_MEMPOOL_F_NO_IOVA_CONTIG) != 0) return pool;
  static rte_mempool* const twin =
      rte_mempool_create("packed", pool->size, pool->elt_size, pool->cache_size,
                         sizeof(rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, nullptr,
                         rte_pktmbuf_init, nullptr, pool->socket_id, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
  if (twin == nullptr) rte_exit(EXIT_FAILURE, "no memory for packed buffers\n");
  return twin;
}

// 64 bytes of UDP for each of net_ipoib's embedded hosts, or for as many of no one's.
void make_frames() {
  constexpr uint16_t size = 64;
  for (uint32_t host = 0; host < (run.fabric != nullptr ? run.fabric->host_count() : 256); ++host) {
    std::array<uint8_t, sizeof(EthernetHeader) + size> frame{};
    const MacAddress to = run.fabric != nullptr
                              ? net::mac_of(run.fabric->host(host).address.gid.guid())
                              : MacAddress{};
    store(frame.data(), EthernetHeader{to, {{2, 0, 0, 0, 0, 1}}, uint16_t(EtherType::ipv4)});
    write_ip_header(MutableBytes(frame).last(size),
                    {IpAddress::v4(0xc6120001), IpAddress::v4(0xc6120002 + host), ip_protocol::udp,
                     64, size - sizeof(Ipv4Header)});
    run.frames.order.push_back(host);
    run.frames.add(frame, frame.size());
  }
}

// Before it starts, whichever of the two ports it is.
void find_net_ipoib() {
  uint16_t port = 0;
  if (run.fabric != nullptr || rte_eth_dev_get_port_by_name("net_ipoib0", &port) != 0) return;
  run.fabric = &net::port_of(port).adapters().embedded();
  run.fabric->serve_rings_in_steps();
}

void read_arguments(const char* devargs) {
  const Handle<rte_kvargs, rte_kvargs_free> arguments(rte_kvargs_parse(devargs, nullptr));
  if (const char* seconds = rte_kvargs_get(arguments.get(), "seconds")) {
    run.duration = std::chrono::duration<double>(std::stod(seconds));
  }
  if (const char* name = rte_kvargs_get(arguments.get(), "frames")) {
    const std::filesystem::path folder = name;
    run.frames = {.entries = read_file<Frames::Entry>(folder / "entries"),
                  .bytes = read_file<uint8_t>(folder / "bytes"),
                  .order = read_file<uint32_t>(folder / "order"),
                  .cold = rte_kvargs_get(arguments.get(), "cold") != nullptr};
    use_transparent_hugepages();
  }
}

int probe_timed(rte_vdev_device* vdev) {
  rte_eth_dev* device = create_model_device(vdev);
  if (device == nullptr) return -ENOMEM;
  read_arguments(rte_vdev_device_args(vdev));
  find_net_ipoib();
  timed_operations = *std::exchange(device->dev_ops, &timed_operations);
  timed_operations.dev_configure = [](rte_eth_dev* /*device*/) {
    find_net_ipoib();
    if (run.frames.order.empty()) make_frames();
    return 0;
  };
  inner_queue_setup = std::exchange(
      timed_operations.rx_queue_setup,
      [](rte_eth_dev* of, uint16_t index, uint16_t depth, unsigned socket,
         const rte_eth_rxconf* settings, rte_mempool* pool) {
        return inner_queue_setup(of, index, depth, socket, settings, packed_like(pool));
      });
  if (run.inner_receive == nullptr) {
    run.inner_receive = std::exchange(rte_eth_devices[0].rx_pkt_burst,
                                      [](void* queue, rte_mbuf** packets, uint16_t room) {
                                        return run.receive(queue, packets, room);
                                      });
  }
  rte_eth_dev_probing_finish(device);
  return 0;
}

rte_vdev_driver timed_driver = {.probe = probe_timed};

}  // namespace

RTE_PMD_REGISTER_VDEV(net_timed, timed_driver);

}  // namespace ipoib::bench::cost
