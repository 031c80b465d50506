#include "control/host/link_settings.hpp"

#include <linux/rtnetlink.h>

#include <memory>
#include <set>
#include <utility>

#include "base/log.hpp"
#include "control/host/job_failure.hpp"

namespace ipoib {
namespace {

constexpr Duration shortest_survey_interval = 50ms;
// For the address lists and the drops, whose changes Linux does not announce.
constexpr Duration longest_survey_interval = 1s;
constexpr unsigned notifications_in_a_step = 256;

template <typename Value>
void log_refusal(const std::string& name, std::string_view setting,
                 const HostInterface::Refusal<Value>& refusal) {
  log::warning("{}: its {} is put back from {} to {}: {}", name, setting, refusal.refused,
               refusal.restored, refusal.reason);
}

}  // namespace

LinkSettings::LinkSettings(EventLoop& loop, const HostInterfaces& hosts, Drops& drops)
    : hosts_(hosts),
      overruns_(drops),
      watch_(loop, notifications_.fd(), [this] { read_notifications(); }),
      background_(loop) {
  for (const int group :
       {RTNLGRP_LINK, RTNLGRP_IPV4_NETCONF, RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_RULE, RTNLGRP_TC}) {
    notifications_.join(group);
  }
}

// They only say that it is time to look.
void LinkSettings::read_notifications() {
  has_news_ = true;
  for (unsigned i = 0; i < notifications_in_a_step; ++i) {
    if (notifications_.receive().datagram.empty()) break;
  }
}

void LinkSettings::advance(Instant now) {
  for (const auto& [ifindex, host] : hosts_) {
    if (auto refusal = host->follow_mtu()) refusals_.mtus[ifindex] = std::move(*refusal);
    has_news_ |= !host->is_surveyed();
  }
  if (!background_.is_idle()) return;
  if (!refusals_.mtus.empty() || !refusals_.macs.empty()) {
    return background_.submit(
        [this, refusals = std::exchange(refusals_, {})] { put_back(refusals); },
        [this](std::future<void> outcome) { report(std::move(outcome)); });
  }
  if (now - surveyed_ < (has_news_ ? shortest_survey_interval : longest_survey_interval)) return;
  surveyed_ = now;
  survey();
}

void LinkSettings::survey() {
  const bool has_news = std::exchange(has_news_, false);
  std::set<int> taps;
  std::set<int> on_ethernet;
  for (const auto& [ifindex, host] : hosts_) {
    host->begin_survey();
    if (host->settings().is_ethernet) on_ethernet.insert(ifindex);
    taps.insert(ifindex);
  }
  if (taps.empty()) return;
  const auto states = std::make_shared<std::map<int, kernel::TapState>>();
  const auto drops = std::make_shared<HostOverruns::Readings>();
  background_.submit(
      [this, has_news, taps, on_ethernet, states, drops] {
        if (has_news && !on_ethernet.empty()) survey_.read_uppers(on_ethernet);
        for (const int ifindex : taps) {
          const auto tap = survey_.read_netdev(ifindex);
          if (!tap) continue;
          if (tap->send_drops) drops->emplace(ifindex, *tap->send_drops);
          if (has_news || on_ethernet.contains(ifindex)) {
            states->emplace(ifindex, survey_.read_state(*tap));
          }
        }
      },
      [this, states, drops](std::future<void> outcome) {
        if (report(std::move(outcome))) overruns_.count(hosts_, std::move(*drops));
        follow(*states);
      });
}

void LinkSettings::follow(const std::map<int, kernel::TapState>& states) {
  for (const auto& [ifindex, host] : hosts_) {
    const auto state = states.find(ifindex);
    if (state == states.end() || !host->is_surveyed()) continue;
    if (auto refusal = host->follow(state->second)) refusals_.macs[ifindex] = std::move(*refusal);
  }
}

// Unless someone has changed it again.
void LinkSettings::put_back(const Refusals& refusals) {
  for (const auto& [ifindex, mtu] : refusals.mtus) {
    const auto tap = survey_.read_netdev(ifindex);
    if (!tap || tap->link.mtu != mtu.refused) continue;
    log_refusal(tap->name, "MTU", mtu);
    links_.set_mtu(ifindex, mtu.restored);
  }
  for (const auto& [ifindex, mac] : refusals.macs) {
    const auto tap = survey_.read_netdev(ifindex);
    if (!tap || tap->mac != mac.refused) continue;
    log_refusal(tap->name, "MAC", mac);
    links_.set_mac(ifindex, mac.restored);
  }
}

bool LinkSettings::report(std::future<void> outcome) {
  const bool has_failed = log_failure(outcome, failure_log_, surveyed_);
  has_news_ |= has_failed;
  return !has_failed;
}

}  // namespace ipoib
