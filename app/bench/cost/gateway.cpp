#include "bench/cost/gateway.hpp"

#include <pthread.h>

#include "base/error.hpp"
#include "built_in.hpp"
#include "device/eal.hpp"

namespace ipoib::bench::cost {
namespace {

Context::Settings on_every_lcore() {
  Context::Settings settings;
  settings.workers.lcores = Eal::worker_lcores();
  if (settings.workers.lcores.empty()) {
    throw Error("cost needs an lcore for control and one for each worker: try -l 0-1");
  }
  return settings;
}

hca::soft::Options fabric_for(const Workload& workload) {
  hca::soft::Options options{.partitions = {}, .share_solicited_node_mlids = true};
  for (uint32_t link = 0; link < workload.links(); ++link) {
    options.partitions.push_back({.pkey = Workload::pkey_of(link), .mtu = largest_link_mtu});
  }
  return options;
}

std::unique_ptr<hca::Provider> prepare(hca::soft::Fabric& fabric, const Interposer& interposer) {
  fabric.serve_rings_in_steps();
  return interposer ? interposer(fabric) : nullptr;
}

}  // namespace

Gateway::Gateway(const Workload& workload, const Interposer& interposer)
    : fabric_(fabric_for(workload)),
      interposed_(prepare(fabric_, interposer)),
      engine_(loop_, built_in_drivers(interposed_ ? *interposed_ : fabric_), on_every_lcore(),
              workload.configuration(), Clock::now()),
      clocks_(workers().size()) {
  workers().run_on_all(
      [this](Worker& worker) { pthread_getcpuclockid(pthread_self(), &clocks_[worker.index()]); });
  await("the links to come up", [this] {
    return std::ranges::all_of(engine_.topology().members(), [](const Topology::Member& member) {
      return member.interface->is_up();
    });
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

}  // namespace ipoib::bench::cost
