#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "base/event_loop.hpp"
#include "control/link/held_packets.hpp"
#include "control/link/pools.hpp"
#include "datapath/tables.hpp"
#include "datapath/workers.hpp"
#include "device/infiniband/ipoib_queue.hpp"

namespace ipoib {

// Owns what the control plane shares with the workers, in the engine and in net_ipoib alike. Only
// classes that construct other parts take it whole; they pass each part just what it uses.
class Context : Pinned {
 public:
  struct Settings {
    Workers::Settings workers;
    uint64_t seed = 1;
    IpoibDepths depths;
    Pools::Allowance allowance;
    bool awaits_adapters = true;        // that are absent at the start; or else that is an error
    Stage* stage = nullptr;             // must outlive the engine
    std::optional<uint64_t> hash_seed;  // a predecessor's, so that flows keep their ECMP paths
    // Tells this engine's host interfaces from another's, and finds what a dead one left.
    std::string owner;
    // From a predecessor that still holds the host interfaces, whose carrier must not drop.
    bool takes_over = false;
  };

  Context(EventLoop& loop, const Settings& settings, Instant start);

  // One step of the control core: sets the time, does the work, then times out held packets and
  // frees what has passed its RCU grace period.
  void step(Instant now, const std::function<void()>& work);

  // The time of the current step. A part may keep the reference.
  const Instant& now() const { return now_; }
  uint64_t random() { return random_(); }
  const IpoibDepths& depths() const { return depths_; }
  // The control core's drop counters.
  Drops& drops() { return drops_; }
  const Drops& drops() const { return drops_; }
  // Summed over the control core and the workers.
  uint64_t dropped(Drop reason) const;

  EventLoop& loop() { return loop_; }
  Tables& tables() { return tables_; }
  Pools& pools() { return pools_; }
  Workers& workers() { return workers_; }
  const Workers& workers() const { return workers_; }
  Injector& injector() { return injector_; }
  HeldPackets& held() { return held_; }

 private:
  EventLoop& loop_;
  Instant now_;
  IpoibDepths depths_;
  std::mt19937_64 random_;
  Drops drops_;
  Tables tables_;
  Pools pools_;
  Workers workers_;
  Injector injector_{workers_, pools_, tables_, drops_};
  HeldPackets held_;
};

}  // namespace ipoib
