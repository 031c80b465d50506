#include "manage/daemon/daemon.hpp"

#include <csignal>
#include <future>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "control/runner.hpp"
#include "device/eal.hpp"
#include "manage/daemon/reports.hpp"
#include "manage/inspect/explain.hpp"

namespace ipoib {
namespace {

Context::Settings context_settings(const Daemon::Settings& daemon) {
  Context::Settings settings;
  settings.workers.lcores = daemon.lcores.value_or(Eal::worker_lcores());
  settings.stage = daemon.stage;
  settings.seed = std::random_device()();
  return settings;
}

}  // namespace

Daemon::Daemon(const Settings& settings, const Drivers& drivers, const Signals* signals)
    : config_path_(settings.config_path),
      server_(serve(settings.socket_path)),
      monitor_(settings.config, signals != nullptr
                                    ? std::optional(monitoring::Monitor::standard_port)
                                    : std::nullopt),
      engine_(loop_, drivers, context_settings(settings), settings.config, Clock::now()) {
  if (signals != nullptr) {
    signal_watch_.emplace(loop_, signals->fd(), [this, signals] {
      while (const std::optional<int> signal = signals->next()) on_signal(*signal);
    });
    service_manager_.emplace();
  }
  const size_t workers = engine_.context().workers().size();
  log::info("version {} running with {} worker{}; control socket {}", IPOIB_VERSION, workers,
            workers == 1 ? "" : "s", server_ ? settings.socket_path : "off");
}

void Daemon::run(std::function<void()> after_step) {
  after_step_ = std::move(after_step);
  if (service_manager_) ServiceManager::ready();
  while (!stopping_.load()) {
    step();
    if (server_) server_->advance(engine_.context().now());
    if (std::exchange(has_had_sighup_, false)) reload_or_log();
    await_work(loop_, engine_.context().workers());
  }
  after_step_ = {};
  if (service_manager_) ServiceManager::stopping();
  log::info("stopping");
}

void Daemon::step() {
  const Instant now = Clock::now();
  engine_.step(now);
  inspector_.advance();
  // Taken out meanwhile, since it may reload, which steps.
  if (auto call = std::exchange(after_step_, {})) {
    call();
    after_step_ = std::move(call);
  }
  monitor_.advance(engine_);
  if (service_manager_) service_manager_->advance(now, engine_.context().workers());
}

// Whatever can take long: ARP and the SA must not wait for it.
void Daemon::do_aside(const std::function<void()>& work) {
  const Doorbell done;
  const EventLoop::Watch wake(loop_, done.fd(), [] {});
  std::packaged_task<void()> task(work);
  std::future<void> outcome = task.get_future();
  {
    const std::jthread thread([&] {
      task();
      done.ring();
    });
    while (outcome.wait_for(0s) != std::future_status::ready) {
      step();
      await_work(loop_, engine_.context().workers());
    }
  }
  outcome.get();
}

std::unique_ptr<api::Server> Daemon::serve(const std::string& path) {
  if (path.empty()) return nullptr;
  return std::make_unique<api::Server>(
      loop_, path, [this](api::Call& call) { return answer(call); },
      [this](const auto& work) { do_aside(work); });
}

api::Json Daemon::answer(api::Call& call) {
  const std::string& name = call.request().command;
  if (name == "explain") return inspect::explain(engine_, call.request().arguments);
  if (name == "trace") return inspector_.trace(call);
  if (name == "capture") return inspector_.capture(call);
  if (name == "drain" || name == "resume") return set_draining(name == "drain");
  if (name == "reload") {
    reload();
    return {{"reloaded", config_path_}};
  }
  call.later = report(engine_, name);
  return {};
}

api::Json Daemon::set_draining(bool draining) {
  if (engine_.topology().is_draining() != draining) {
    engine_.topology().set_draining(draining);
    log::info("{}", draining ? "draining: the host interfaces are dormant" : "resumed");
  }
  return {{"draining", draining}, {"transit_packets", engine_.transit_packets()}};
}

void Daemon::on_signal(int signal) {
  if (signal != SIGHUP) return stop();
  has_had_sighup_ = true;
}

void Daemon::reload_or_log() {
  try {
    reload();
  } catch (const std::exception& error) {
    log::error("not reloaded: {}", error.what());
  }
}

void Daemon::reload() {
  if (std::exchange(is_reloading_, true)) {
    throw Error("another reload is under way: try again when it has ended");
  }
  const auto end = [this] {
    is_reloading_ = false;
    if (service_manager_) ServiceManager::ready();
  };
  if (service_manager_) ServiceManager::reloading();
  try {
    apply_file();
  } catch (...) {
    end();
    throw;
  }
  end();
}

void Daemon::apply_file() {
  if (config_path_.empty()) throw Error("there is no file to reload: start with --config FILE");
  config::Config config;
  Engine::Rules rules;
  do_aside([&] {
    config = config::load(config_path_);
    rules = engine_.policy().compile(config.rules);
  });
  monitor_.reload(config, [&] { engine_.reload(config, rules); });
  log::info("reloaded {}", config_path_);
}

}  // namespace ipoib
