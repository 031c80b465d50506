#include "manage/daemon/instance.hpp"

#include <random>

#include "control/state/handover.hpp"
#include "manage/restart/descriptors.hpp"

namespace ipoib {

Instance::Instance(EventLoop& loop, const Drivers& drivers, Context::Settings settings,
                   std::optional<uint16_t> default_metrics_port)
    : loop_(loop),
      drivers_(drivers),
      settings_(std::move(settings)),
      default_metrics_port_(default_metrics_port) {}

Instance::~Instance() {
  if (running_ && leaves_host_) engine().leave_host_in_place();
}

void Instance::start(const config::Config& config, Engine::Rules rules,
                     const restart::Handover* handover) {
  Context::Settings settings = settings_;
  settings.seed = std::random_device()();
  settings.takes_over = handover != nullptr;
  std::optional<SavedState> state;
  if (handover != nullptr) state = parse_state(handover->state);
  if (state) settings.hash_seed = state->hash_seed;

  monitor_ = std::make_unique<monitoring::Monitor>(
      config, default_metrics_port_,
      handover != nullptr ? restart::duplicate(handover->metrics.get()) : FileDescriptor());
  running_.emplace(loop_, drivers_, settings, config, Clock::now(), std::move(rules));
  if (state) restore_state(engine(), std::move(*state));
}

void Instance::stop(restart::Handover& handover) {
  handover.host_interfaces = engine().hold_host_interfaces();
  handover.state = save_state(engine());
  handover.metrics = monitor_->copy_listener();
  monitor_.reset();
  prepare_handover(engine());
  engine().leave_host_in_place();
  running_.reset();
}

void Instance::step(Instant now) {
  engine().step(now);
  inspector().advance();
  monitor_->advance(engine());
}

}  // namespace ipoib
