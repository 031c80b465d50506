#include "bench/cost/gateway.hpp"

#include <pthread.h>

#include "base/error.hpp"
#include "daemon/eal.hpp"

namespace ipoib::bench::cost {
namespace {

CoreSettings on_every_lcore() {
  CoreSettings settings;
  settings.crew.lcores = Eal::worker_lcores();
  if (settings.crew.lcores.empty()) {
    throw Error("cost needs an lcore for control and one for each worker: try -l 0-1");
  }
  return settings;
}

}  // namespace

Gateway::Gateway(const Workload& workload)
    : fabric_({.partitions = {{.mtu = largest_link_mtu}}, .share_solicited_node_mlids = true}),
      engine_(loop_, fabric_, on_every_lcore(), workload.configuration(), Clock::now()),
      clocks_(crew().size()) {
  crew().run_on_all(
      [this](Worker& worker) { pthread_getcpuclockid(pthread_self(), &clocks_[worker.index()]); });
  await("the links to come up", [this] {
    return interface(Workload::infiniband_name).is_up() &&
           interface(Workload::ethernet_name).is_up();
  });
}

void Gateway::step(Duration patience) {
  loop_.run_once(patience);
  const Instant now = Clock::now();
  fabric_.advance(now);
  engine_.step(now);
}

void Gateway::await(std::string_view what, const std::function<bool()>& done) {
  const Instant deadline = Clock::now() + 60s;
  while (!done()) {
    if (Clock::now() > deadline) throw Error("gave up waiting for {}", what);
    step(1ms);
  }
}

Duration Gateway::time_of_worker(size_t worker) const {
  timespec time{};
  clock_gettime(clocks_[worker], &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Duration Gateway::worker_time() const {
  Duration total{};
  for (size_t worker = 0; worker < clocks_.size(); ++worker) total += time_of_worker(worker);
  return total;
}

}  // namespace ipoib::bench::cost
