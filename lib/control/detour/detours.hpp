#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "control/detour/cookie_keeper.hpp"
#include "control/detour/detour_log.hpp"
#include "control/detour/settings_watch.hpp"
#include "control/topology.hpp"

namespace ipoib {

// Decides which transit goes by way of Linux, and tells the workers. With no host interface it
// reads nothing of Linux.
class Detours : Pinned {
 public:
  Detours(Context& context, Topology& topology)
      : context_(context), topology_(topology), cookies_(context.loop()) {}
  // The workers must have stopped.
  ~Detours() { context_.tables().detour_plan = nullptr; }

  void apply(const config::Engine& settings);
  // Waits for Linux, so that no packet is forwarded without a plan.
  void start();
  void advance();

  // Null if nothing takes a detour. Valid until the next step.
  const DetourPlan* plan() const { return plan_.get(); }
  // Of the ruleset. Null if that is bypassed, or there is no host interface.
  const std::shared_ptr<const netfilter::Judgement>& judgement() const { return settings_.ruleset; }
  std::vector<DetourCause> causes() const;
  // The setting that sends such a packet by way of Linux, in the words of causes(). `interface` is
  // the one whose setting it is, if any.
  std::string setting_for(DetourReason reason, InterfaceId interface, const IpAddress& source,
                          const IpAddress& destination) const;
  // Why our nftables tables are missing. Empty if they are not.
  const std::string& cookie_failure() const { return cookies_.failure(); }

 private:
  int tap_of(const Member& member) const;
  void follow_links();
  void follow_routing();
  void follow_linux();
  std::vector<RoutingDetour> routing_detours() const;
  void publish();
  void steer_shared_nics(const DetourPlan& plan);

  Context& context_;
  Topology& topology_;
  bool follows_ruleset_ = true;
  bool is_stale_ = false;
  uint64_t generation_ = 0;
  LinuxSettings settings_;
  std::vector<DetourReason> routing_reasons_;
  std::shared_ptr<const DetourPlan> plan_;
  DetourLog log_;
  CookieKeeper cookies_;
  std::optional<SettingsWatch> watch_;
};

}  // namespace ipoib
