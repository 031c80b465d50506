#pragma once

#include <map>
#include <optional>

#include "base/background.hpp"
#include "control/host/host_interface.hpp"
#include "linux/links.hpp"

namespace ipoib {

// Makes the carrier, the operational state and the speed of each TAP follow its link. Telling the
// kernel takes RTNL, so a thread does that.
class Carriers : Pinned {
 public:
  // If it `takes_over`, links have a while to come up before their TAPs are told that they are not.
  Carriers(EventLoop& loop, bool takes_over) : is_patient_(takes_over), background_(loop) {}

  // `is_settled` once the links have been started.
  void advance(const HostInterfaces& hosts, bool draining, bool is_settled, Instant now);

 private:
  void choose_drain();

  bool is_patient_;
  std::optional<Instant> settled_at_;
  HostInterface::Drain drain_ = HostInterface::Drain::none;
  kernel::Links links_;
  Background background_;
};

}  // namespace ipoib
