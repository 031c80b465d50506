#include "control/detour/settings_watch.hpp"

#include <linux/rtnetlink.h>

#include <utility>

#include "linux/settings/cookie_table.hpp"

namespace ipoib {
namespace {

// Linux does not announce a tcx or an XDP program.
constexpr Duration program_poll_interval = 250ms;

netfilter::Scope ruleset_scope(const std::vector<HostLink>& links) {
  netfilter::Scope scope{.own_tables = std::string(kernel::CookieTable::name_prefix)};
  for (const HostLink& link : links) scope.interfaces.push_back(link.name);
  return scope;
}

auto traffic_control_reader(const std::vector<HostLink>& links) {
  std::vector<kernel::TrafficControlReader::Device> devices;
  devices.reserve(links.size());
  for (const HostLink& link : links) {
    if (link.ifindex != 0) devices.push_back({link.ifindex, link.is_shared});
  }
  return [devices, reader = std::make_shared<kernel::TrafficControlReader>()](bool has_news) {
    return reader->read(devices, has_news);
  };
}

template <typename Value>
bool take_if_other(kernel::Watcher<Value>& watcher, kernel::Reading<Value>& known) {
  std::optional<kernel::Reading<Value>> reading = watcher.take();
  if (!reading || *reading == known) return false;
  known = std::move(*reading);
  return true;
}

}  // namespace

SettingsWatch::SettingsWatch(EventLoop& loop, const std::vector<HostLink>& links)
    : ipsec_("ipsec", kernel::ipsec_news(), std::nullopt,
             [](bool) { return kernel::read_ipsec_policies(DetourPlan::most_selectors); }),
      traffic_control_("tc", {NETLINK_ROUTE, {RTNLGRP_TC}}, program_poll_interval,
                       traffic_control_reader(links)),
      stacked_("stacked", {NETLINK_ROUTE, {RTNLGRP_LINK}}, std::nullopt,
               [](bool) { return kernel::read_stacked_devices(); }),
      ruleset_(loop, ruleset_scope(links),
               [this](const netfilter::Judgement&) { has_ruleset_changed_ = true; }) {}

void SettingsWatch::set_links(const std::vector<HostLink>& links) {
  traffic_control_.replace(traffic_control_reader(links));
  ruleset_.set_scope(ruleset_scope(links));
}

void SettingsWatch::await() {
  ipsec_.await();
  traffic_control_.await();
  stacked_.await();
}

bool SettingsWatch::update(LinuxSettings& settings, bool follows_ruleset) {
  bool has_changed = false;
  // Even a policy that selects nothing may concern a leased flow, by its mark.
  if (auto reading = ipsec_.take()) {
    settings.ipsec = std::move(*reading);
    has_changed = true;
  }
  has_changed |= take_if_other(traffic_control_, settings.traffic_control);
  has_changed |= take_if_other(stacked_, settings.stacked);
  const bool is_outdated = std::exchange(has_ruleset_changed_, false) && follows_ruleset;
  if (is_outdated || follows_ruleset != (settings.ruleset != nullptr)) {
    settings.ruleset =
        follows_ruleset ? std::make_shared<netfilter::Judgement>(ruleset_.judgement()) : nullptr;
    has_changed = true;
  }
  return has_changed;
}

}  // namespace ipoib
