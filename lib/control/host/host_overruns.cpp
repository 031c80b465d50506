#include "control/host/host_overruns.hpp"

#include <utility>

namespace ipoib {

// A TAP outlives the daemon, so its first reading is only where counting starts.
void HostOverruns::count(const HostInterfaces& hosts, Readings readings) {
  for (const auto& [ifindex, drops] : readings) {
    const auto host = hosts.find(ifindex);
    const auto before = last_.find(ifindex);
    if (host == hosts.end() || before == last_.end()) continue;
    drops_.count_on(host->second->interface().id(), Drop::receive_ring_full,
                    drops.overruns_since(before->second));
  }
  last_ = std::move(readings);
}

}  // namespace ipoib
