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
#include "manage/api/commands.hpp"
#include "manage/daemon/reports.hpp"
#include "manage/inspect/explain.hpp"

namespace ipoib {
namespace {

Context::Settings context_settings(const Daemon::Settings& daemon) {
  Context::Settings settings;
  settings.workers.lcores = daemon.lcores.value_or(Eal::worker_lcores());
  settings.stage = daemon.stage;
  settings.owner = daemon.socket_path;
  // The bare command is run by hand, and says at once what it lacks.
  settings.awaits_adapters = !daemon.config_path.empty();
  settings.seed = std::random_device()();
  return settings;
}

void log_failure(std::future<void> reload) {
  try {
    reload.get();
  } catch (const std::exception& error) {
    log::error("not reloaded: {}", error.what());
  }
}

}  // namespace

// Tells systemd that a reload is in progress, until it is destroyed.
class Daemon::Reload : Pinned {
 public:
  explicit Reload(Daemon& daemon) : daemon_(daemon) {
    if (daemon_.service_manager_) ServiceManager::reloading();
  }
  ~Reload() {
    if (daemon_.service_manager_) ServiceManager::ready();
  }

  // The slow half of a reload, for the background thread.
  void read() {
    const std::string& path = daemon_.config_path_;
    if (path.empty()) throw Error("there is no file to reload: start with --config FILE");
    config_ = config::load(path);
    rules_ = daemon_.engine_.policy().compile(config_.rules);
  }

  void apply() {
    metrics_ = daemon_.monitor_.prepare(config_);
    outcome_ = daemon_.engine_.begin_reload(std::move(config_), rules_);
  }

  bool is_done() {
    if (outcome_.wait_for(0s) != std::future_status::ready) return false;
    outcome_.get();
    daemon_.monitor_.commit(std::move(metrics_));
    log::info("reloaded {}", daemon_.config_path_);
    return true;
  }

 private:
  Daemon& daemon_;
  config::Config config_;
  Engine::Rules rules_;
  monitoring::Monitor::Move metrics_;
  std::future<void> outcome_;
};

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

void Daemon::run(const std::function<void()>& after_step) {
  if (service_manager_) ServiceManager::ready();
  while (!stopping_.load()) {
    round();
    if (after_step) after_step();
    if (background_.is_idle() && std::exchange(has_had_sighup_, false)) start_reload(log_failure);
  }
  if (service_manager_) ServiceManager::stopping();
  log::info("stopping");
}

void Daemon::round() {
  await_work(loop_, engine_.context().workers());
  const Instant now = Clock::now();
  engine_.step(now);
  inspector_.advance();
  monitor_.advance(engine_);
  if (service_manager_) service_manager_->advance(now, engine_.context().workers());
  if (server_) server_->advance(now);
}

std::unique_ptr<api::Server> Daemon::serve(const std::string& path) {
  if (path.empty()) return nullptr;
  return std::make_unique<api::Server>(
      loop_, path, [this](api::Call& call) { return answer(call); }, &background_);
}

api::Json Daemon::answer(api::Call& call) {
  using api::Command;
  const api::Request& request = call.request();
  switch (api::command_named(request.command)) {
    case Command::explain: return inspect::explain(engine_, request.arguments);
    case Command::trace: return inspector_.trace(call);
    case Command::capture: return inspector_.capture(call);
    case Command::drain: return set_draining(true);
    case Command::resume: return set_draining(false);
    case Command::reload: {
      const auto reload = std::make_shared<Reload>(*this);
      call.later = [this, &reading = *reload] {
        reading.read();
        return api::Json{{"reloaded", config_path_}};
      };
      call.commit = [reload] { reload->apply(); };
      call.is_done = [reload] { return reload->is_done(); };
      return {};
    }
    default: return answer_report(engine_, call);
  }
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

void Daemon::start_reload(const Background::Done& done) {
  const auto reload = std::make_shared<Reload>(*this);
  background_.submit([&reading = *reload] { reading.read(); },
                     [reload, done](std::future<void> read) {
                       done(std::async(std::launch::deferred, [&] {
                         read.get();
                         reload->apply();
                       }));
                     });
}

void Daemon::reload() {
  std::future<void> outcome;
  start_reload([&](std::future<void> applied) {
    applied.wait();
    outcome = std::move(applied);
  });
  while (!outcome.valid()) round();
  outcome.get();
}

}  // namespace ipoib
