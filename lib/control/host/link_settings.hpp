#pragma once

#include <future>
#include <map>

#include "base/background.hpp"
#include "base/rare_log.hpp"
#include "control/host/host_interface.hpp"
#include "control/host/host_overruns.hpp"
#include "linux/tap_survey.hpp"

namespace ipoib {

// Has each link follow what is set on its TAP: the MTU, the MAC, and what stacked devices need.
// What the link cannot do is put back. Reading and writing take RTNL, so a thread does those. Its
// survey of the TAPs also serves HostOverruns.
class LinkSettings : Pinned {
 public:
  // `hosts` and `drops` must outlive it.
  LinkSettings(EventLoop& loop, const HostInterfaces& hosts, Drops& drops);

  void advance(Instant now);

 private:
  // Those that the next job puts back. A TAP has at most one of each.
  struct Refusals {
    std::map<int, HostInterface::Refusal<uint16_t>> mtus;
    std::map<int, HostInterface::Refusal<MacAddress>> macs;
  };

  void read_notifications();
  void survey();
  void follow(const std::map<int, kernel::TapState>& states);
  void put_back(const Refusals& refusals);
  // Returns whether the job has succeeded.
  bool report(std::future<void> outcome);

  const HostInterfaces& hosts_;
  HostOverruns overruns_;
  kernel::Netlink notifications_;
  EventLoop::Watch watch_;
  bool has_news_ = true;
  Instant surveyed_{};
  Refusals refusals_;
  RareLog failure_log_;
  // The thread's.
  kernel::TapSurvey survey_;
  kernel::Links links_;
  Background background_;
};

}  // namespace ipoib
