#include "control/host/host_overruns.hpp"

#include <memory>
#include <utility>
#include <vector>

#include "control/host/job_failure.hpp"

namespace ipoib {

void HostOverruns::advance(Instant now) {
  constexpr Duration interval = 1s;
  if (hosts_.empty() || !background_.is_idle() || now - asked_ < interval) return;
  asked_ = now;
  std::vector<int> taps;
  taps.reserve(hosts_.size());
  for (const auto& [ifindex, host] : hosts_) taps.push_back(ifindex);
  const auto readings = std::make_shared<Readings>();
  background_.submit(
      [this, taps = std::move(taps), readings] {
        for (const int tap : taps) {
          if (const auto drops = kernel::read_send_drops(netlink_, tap)) (*readings)[tap] = *drops;
        }
      },
      [this, readings](std::future<void> outcome) {
        if (!log_failure(outcome, failure_log_, asked_)) count(std::move(*readings));
      });
}

// A TAP outlives the daemon, so its first reading is only where counting starts.
void HostOverruns::count(Readings readings) {
  for (const auto& [ifindex, drops] : readings) {
    const auto host = hosts_.find(ifindex);
    const auto before = last_.find(ifindex);
    if (host == hosts_.end() || before == last_.end()) continue;
    drops_.count_on(host->second->interface().id(), Drop::receive_ring_full,
                    drops.overruns_since(before->second));
  }
  last_ = std::move(readings);
}

}  // namespace ipoib
