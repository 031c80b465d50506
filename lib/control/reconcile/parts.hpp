#pragma once

#include <vector>

#include "base/sliced_job.hpp"
#include "control/topology.hpp"
#include "linux/administrator.hpp"

namespace ipoib::reconcile {

// What a reconciliation works on. It runs as `job`, and touches `context` and `topology` only in
// slices.
struct Parts {
  Context& context;
  Drivers drivers;
  Topology& topology;
  SlicedJob& job;
  kernel::Administrator& administrator;
};

enum class Occasion : uint8_t {
  start,
  takeover,
  reload,
  repair,
  host_repair,  // which opens no device
};

// The members that run, for SlicedJob::for_each(). Only the job adds or removes any.
inline std::vector<Member*> running_members(const Parts& parts) {
  std::vector<Member*> members;
  parts.job.slice([&] {
    for (Member& member : parts.topology.members()) members.push_back(&member);
  });
  return members;
}

}  // namespace ipoib::reconcile
