#pragma once

#include "config/config.hpp"
#include "control/interface_counters.hpp"
#include "control/link/context.hpp"
#include "control/services/services.hpp"
#include "control/topology.hpp"
#include "datapath/policy/policy.hpp"

namespace ipoib {

// The gateway: its workers, and the control plane that its owner drives through step(). It reads no
// clock, so tests run it in virtual time. A process may hold several.
class Engine : Pinned {
 public:
  using Rules = std::shared_ptr<policy::Policy::Compiled>;

  // How often step() must be called at least.
  static constexpr Duration tick = 20ms;

  // Starts the workers. Throws Error, with cause and remedy.
  Engine(EventLoop& loop, const Drivers& drivers, const Context::Settings& settings,
         const config::Config& config, Instant now);
  ~Engine();

  // Also call it whenever the event loop has woken.
  void step(Instant now);
  // Applies the difference. If it throws Error, the old configuration is still in force.
  void reload(const config::Config& config) { reload(config, policy_.compile(config.rules)); }
  // With its rules compiled beforehand.
  void reload(const config::Config& config, Rules rules);

  // Sent on links, less what the host and the control core sent. Their drops make it lag.
  int64_t transit_packets();
  // By the workers, the control core and the Ethernet devices.
  uint64_t dropped(Drop reason);
  const InterfaceCounters& counters() const { return counters_; }

  const config::Config& configuration() const { return config_; }
  Instant started() const { return started_; }
  Context& context() { return context_; }
  Topology& topology() { return topology_; }
  const Services& services() const { return services_; }
  const policy::Policy& policy() const { return policy_; }

 private:
  void apply(const config::Config& config, Rules rules);
  void enforce(Rules rules);
  void purge_removed_interfaces();
  bool read_punts();
  bool read_punts(size_t worker);

  Instant started_;
  config::Config config_;
  Context context_;
  InterfaceCounters counters_{context_};
  EventLoop::Watch bell_watch_;
  policy::Policy policy_;
  Rules rules_;  // in force
  Topology topology_;
  Services services_;
};

}  // namespace ipoib
