#pragma once

#include <optional>

#include "control/engine.hpp"
#include "manage/inspect/inspector.hpp"
#include "manage/metrics/monitor.hpp"
#include "manage/restart/handover.hpp"

namespace ipoib {

// An engine, with its metrics and its inspector: what a restart stops, and starts again.
class Instance : Pinned {
 public:
  Instance(EventLoop& loop, const Drivers& drivers, Context::Settings settings,
           std::optional<uint16_t> default_metrics_port);
  ~Instance();

  // `rules` may be null, and so may `handover`. Throws Error.
  void start(const config::Config& config, Engine::Rules rules, const restart::Handover* handover);
  // Leaves the host and the fabric as they are, and fills in what the next start needs.
  void stop(restart::Handover& handover);
  bool is_running() const { return running_.has_value(); }

  // Whether its end leaves the host interfaces for another daemon.
  bool leaves_host() const { return leaves_host_; }
  void set_leaves_host(bool leaves) { leaves_host_ = leaves; }

  // These are for while it runs.
  void step(Instant now);
  Engine& engine() { return running_.value().engine; }
  inspect::Inspector& inspector() { return running_.value().inspector; }
  monitoring::Monitor& monitor() { return *monitor_; }

 private:
  struct Running {
    template <typename... Args>
    explicit Running(Args&&... args) : engine(std::forward<Args>(args)...) {}

    Engine engine;
    inspect::Inspector inspector{engine};
  };

  EventLoop& loop_;
  Drivers drivers_;
  Context::Settings settings_;
  std::optional<uint16_t> default_metrics_port_;
  bool leaves_host_ = false;
  std::unique_ptr<monitoring::Monitor> monitor_;
  // In place, so that listings and calls that outlive a failed restart find the new engine.
  std::optional<Running> running_;
};

}  // namespace ipoib
