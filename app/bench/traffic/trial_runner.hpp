#pragma once

#include <functional>
#include <span>

#include "bench/traffic/probe.hpp"
#include "bench/traffic/rig.hpp"

namespace ipoib::bench {

using ProbedPort = Attachment<Probe>;

// Traffic in one direction. With a reflector, `from` and `to` are the same port.
struct Stream {
  ProbedPort* from;
  ProbedPort* to;
  IpAddress source;
  IpAddress destination;
  IpAddress next_hop;
};

struct TrialPlan {
  std::span<const Stream> streams;
  unsigned frame_size;
  unsigned flows;
  double rate;  // shared equally by the streams
  Seconds length;
  Seconds drain;  // how long to wait for what is missing
};

struct TrialOutcome {
  Trial trial;
  Latency latency;
};

// Called often, with the time since the start and the packets that have arrived.
using TrialWatcher = std::function<void(Seconds, uint64_t)>;

// Throws Interrupted.
TrialOutcome run_trial(Rig& rig, const TrialPlan& plan, const TrialWatcher& watcher);

}  // namespace ipoib::bench
