// For test/bench/wake: bursts from a 100 Gb/s link at a sleeping worker, which forwards them to
// Ethernet. The main lcore is the adapter, and never waits for the worker. It prints a line of JSON
// for each burst.
//
//   paced-burst LCORES BURSTS MICROSECONDS_LATE
#include <algorithm>
#include <atomic>
#include <span>
#include <string>

#include "base/error.hpp"
#include "base/log.hpp"
#include "bench/cost/ethernet_side.hpp"
#include "bench/cost/fabric_side.hpp"
#include "device/eal.hpp"

namespace {

using namespace ipoib;
using namespace ipoib::bench::cost;

constexpr uint16_t packet_size = 2044;
// With the IPoIB header, LRH, BTH, DETH and both CRCs.
constexpr int64_t bits_on_wire = int64_t{packet_size + 4 + 8 + 12 + 8 + 4 + 2} * 8;
constexpr int64_t link_gigabits = 100;
constexpr int64_t rings_in_a_burst = 4;

// The worker polls this in place of the Ethernet port, which has no interrupt and so would bound
// its sleep. It takes what that port has sent.
class Uplink final : public Queue {
 public:
  Uplink(EthernetSide& ethernet, Duration late) : ethernet_(ethernet), late_(late) {}

  void receive(PacketBurst& burst) noexcept override {
    ethernet_.step(0, 0);
    burst.count = 0;
  }
  PacketMask send(PacketBurst& /*burst*/) noexcept override { return 0; }

  // It is the worker's last queue, so the limit is final.
  void before_sleep(Sleep& sleep) noexcept override {
    if (sleep.limit() == Sleep::longest) asleep_since_ = Clock::now();
  }
  void after_sleep(const Sleep& /*sleep*/) noexcept override {
    asleep_since_ = Instant::max();
    for (const Instant end = Clock::now() + late_; Clock::now() < end;) {
    }
  }

  // And not about to be woken by its timer.
  bool is_worker_asleep() const {
    const Instant since = asleep_since_;
    const Instant now = Clock::now();
    return since < now - 2ms && since > now - Sleep::longest / 2;
  }

 private:
  EthernetSide& ethernet_;
  Duration late_;
  std::atomic<Instant> asleep_since_{Instant::max()};
};

class Bursts : Pinned {
 public:
  explicit Bursts(Duration late) : uplink_(ethernet_, late) {
    const Exit exit = link_exit(gateway_.engine().topology().find(Workload::ethernet_name(0))->id);
    gateway_.workers().run_on(0, [&](Worker& worker) {
      worker.stop_polling(*worker.egress().outlet(exit).queue);
      worker.poll(uplink_, /*is_host=*/false);
    });
    fabric_.play(workload_.cycle(), /*in_a_loop=*/true);
  }
  ~Bursts() { gateway_.workers().stop_polling(0, uplink_); }

  std::string next() {
    ethernet_.announce_routers();
    pause(200ms);
    const auto depth = int64_t(gateway_.fabric().resources(0).posted_receives);
    const int64_t count = rings_in_a_burst * depth;
    const uint64_t earlier = ethernet_.delivered();
    await_sleep();
    const Instant start = Clock::now();
    const int64_t taken = deliver(count, start);
    const double gigabits = double(count * bits_on_wire) / double((Clock::now() - start) / 1ns);
    pause(50ms);
    await_sleep();
    return fmt::format(R"({{"ring": {}, "offered": {}, "no_receive": {}, "lost": {}, "gbps": {}}})",
                       depth, count, count - taken,
                       count - int64_t(ethernet_.delivered() - earlier), gigabits);
  }

 private:
  void pause(Duration time) {
    for (const Instant end = Clock::now() + time; Clock::now() < end;) gateway_.step(10ms);
  }

  void await_sleep() {
    gateway_.await("the worker to sleep", [this] { return uplink_.is_worker_asleep(); });
  }

  // Returns how many found a receive posted.
  int64_t deliver(int64_t count, Instant start) {
    int64_t taken = 0;
    for (int64_t offered = 0; offered < count;) {
      const int64_t due = (Clock::now() - start) / 1ns * link_gigabits / bits_on_wire;
      const int64_t batch = std::min({due - offered, count - offered, int64_t{burst_capacity}});
      if (batch != 0) taken += fabric_.step(0, batch);
      offered += batch;
    }
    return taken;
  }

  Workload workload_{{.size = packet_size}};
  Gateway gateway_{workload_, {}};
  FabricSide fabric_{gateway_, workload_, 0};
  EthernetSide ethernet_{gateway_, workload_};
  Uplink uplink_;
};

void run(std::span<char*, 4> words) {
  const Eal eal({words[0], "--no-huge", "--no-pci", "--no-shconf", "--no-telemetry", "-m", "256",
                 "--lcores", words[1]});
  if (Eal::worker_lcores().size() != 1) throw Error("give two lcores");
  use_transparent_hugepages();
  Bursts bursts(std::stoi(words[3]) * 1us);
  bursts.next();  // the first has the page faults
  for (int left = std::stoi(words[2]); left > 0; --left) fmt::print("{}\n", bursts.next());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4)
    throw Error("give the lcores, the number of bursts, and how late the worker wakes");
  run(std::span<char*, 4>(argv, 4));
  return 0;
} catch (const std::exception& error) {
  log::write(log::Level::error, error.what());
  return 1;
}
