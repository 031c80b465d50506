#include "control/host/carriers.hpp"

#include <memory>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "linux/bird.hpp"

namespace ipoib {
namespace {

constexpr Duration takeover_patience = 2s;

// linkwatch may delay a carrier's notification by a second, but a dormant state is sent at once.
void tell(kernel::Links& links, int ifindex, HostInterface::Operation operation) try {
  // First, since routing daemons read it as the link comes up.
  links.set_speed(ifindex, operation.speed);
  if (operation.carrier) links.set_carrier(ifindex, true);
  links.set_dormant(ifindex, operation.dormant);
  if (!operation.carrier) links.set_carrier(ifindex, false);
} catch (const Error& error) {
  log::warning("{}", error.what());
}

}  // namespace

void Carriers::choose_drain() {
  const auto has_bird = std::make_shared<bool>(false);
  background_.submit(
      [has_bird] { *has_bird = kernel::is_bird_running(); },
      [this, has_bird](std::future<void> /*outcome*/) {
        using Drain = HostInterface::Drain;
        drain_ = *has_bird ? Drain::without_infiniband_carrier : Drain::dormant;
        if (!*has_bird) return;
        log::info("BIRD runs, so InfiniBand host interfaces also lose their carrier");
      });
}

void Carriers::advance(const HostInterfaces& hosts, bool draining, bool is_settled, Instant now) {
  if (is_settled && !settled_at_) settled_at_ = now;
  if (now - settled_at_.value_or(now) > takeover_patience) is_patient_ = false;
  if (!background_.is_idle()) return;
  if (!draining) drain_ = HostInterface::Drain::none;
  if (draining && drain_ == HostInterface::Drain::none) return choose_drain();
  std::vector<std::pair<int, HostInterface::Operation>> changes;
  for (const auto& [ifindex, host] : hosts) {
    const auto operation = host->take_operation(drain_, is_patient_);
    if (operation) changes.emplace_back(ifindex, *operation);
  }
  if (changes.empty()) return;
  background_.submit(
      [this, changes = std::move(changes)] {
        for (const auto& [ifindex, operation] : changes) tell(links_, ifindex, operation);
      },
      [](std::future<void> /*outcome*/) {});
}

}  // namespace ipoib
