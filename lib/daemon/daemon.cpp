#include "daemon/daemon.hpp"

#include <sys/signalfd.h>

#include <csignal>
#include <future>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.hpp"
#include "base/log.hpp"
#include "daemon/eal.hpp"
#include "daemon/reports.hpp"
#include "daemon/runner.hpp"
#include "inspect/explain.hpp"

namespace ipoib {
namespace {

Devices& prepared(Devices& devices, const config::Config& config) {
  devices.prepare(config);
  return devices;
}

CoreSettings core_settings(const Daemon::Settings& daemon) {
  CoreSettings settings;
  settings.crew.lcores = daemon.lcores.value_or(Eal::worker_lcores());
  settings.stage = daemon.stage;
  settings.seed = std::random_device()();
  return settings;
}

std::unique_ptr<api::Server> serve(EventLoop& loop, const std::string& path,
                                   api::Server::Handler handler) {
  return path.empty() ? nullptr : std::make_unique<api::Server>(loop, path, std::move(handler));
}

}  // namespace

Signals::Signals() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  // Whoever reads the log may go away.
  std::signal(SIGPIPE, SIG_IGN);
  fd_ = FileDescriptor(signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!fd_) throw Error("cannot receive signals: {}", error_text());
}

std::optional<int> Signals::next() const {
  signalfd_siginfo info{};
  if (read(fd_.get(), &info, sizeof info) != sizeof info) return std::nullopt;
  return info.ssi_signo;
}

Daemon::Daemon(const Settings& settings, const Signals* signals)
    : config_path_(settings.config_path),
      server_(serve(loop_, settings.socket_path, [this](api::Call& call) { return answer(call); })),
      monitor_(settings.config, signals != nullptr
                                    ? std::optional(monitoring::Monitor::standard_port)
                                    : std::nullopt),
      engine_(loop_, prepared(devices_, settings.config), core_settings(settings), settings.config,
              Clock::now()) {
  if (signals != nullptr) {
    signal_watch_.emplace(loop_, signals->fd(), [this, signals] {
      while (const std::optional<int> signal = signals->next()) on_signal(*signal);
    });
    service_manager_.emplace();
  }
  add_command("explain", [this](api::Call& call) {
    return inspect::explain(engine_, call.request().arguments);
  });
  add_command("trace", [this](api::Call& call) { return inspector_.trace(call); });
  add_command("capture", [this](api::Call& call) { return inspector_.capture(call); });
  add_command("drain", [this](api::Call&) { return set_draining(true); });
  add_command("resume", [this](api::Call&) { return set_draining(false); });
  add_command("reload", [this](api::Call&) {
    reload();
    return api::Json{{"reloaded", config_path_}};
  });
  const size_t workers = engine_.core().crew.size();
  log::info("version {} running with {} worker{}; control socket {}", IPOIB_VERSION, workers,
            workers == 1 ? "" : "s", server_ ? settings.socket_path : "off");
}

void Daemon::run(const std::function<void()>& after_step) {
  if (service_manager_) ServiceManager::ready();
  while (!stopping_.load()) {
    step();
    if (after_step) after_step();
    if (server_) server_->advance(engine_.core().now);
    if (std::exchange(has_had_sighup_, false)) reload_or_log();
    await_work(loop_, engine_.core().crew);
  }
  if (service_manager_) ServiceManager::stopping();
  log::info("stopping");
}

void Daemon::step() {
  const Instant now = Clock::now();
  devices_.advance(now);
  engine_.step(now);
  inspector_.advance();
  monitor_.advance(engine_);
  if (service_manager_) service_manager_->advance(now, engine_.core().crew);
}

void Daemon::add_command(std::string name, api::Server::Handler handler) {
  commands_.insert_or_assign(std::move(name), std::move(handler));
}

api::Json Daemon::answer(api::Call& call) {
  const std::string& name = call.request().command;
  const auto command = commands_.find(name);
  return command != commands_.end() ? command->second(call) : report(engine_, name);
}

api::Json Daemon::set_draining(bool draining) {
  if (std::exchange(engine_.core().draining, draining) != draining) {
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
  } catch (const Error& error) {
    log::error("not reloaded: {}", error.what());
  }
}

void Daemon::reload() {
  if (is_reading_file_) throw Error("another reload is under way: try again when it has ended");
  if (!service_manager_) return apply_file();
  ServiceManager::reloading();
  try {
    apply_file();
  } catch (const Error&) {
    ServiceManager::ready();  // with the old configuration
    throw;
  }
  ServiceManager::ready();
}

void Daemon::apply_file() {
  if (config_path_.empty()) throw Error("there is no file to reload: start with --config FILE");
  // A large file takes seconds to read and compile, in which ARP and the SA must not wait.
  auto reading = std::async(std::launch::async, [this] {
    config::Config read = config::load(config_path_);
    Engine::Rules compiled = engine_.policy().compile(read.rules);
    return std::pair(std::move(read), std::move(compiled));
  });
  is_reading_file_ = true;
  for (Duration patience = 2ms; reading.wait_for(patience) != std::future_status::ready;
       patience = {}) {
    step();
    await_work(loop_, engine_.core().crew);
  }
  is_reading_file_ = false;
  const auto ready = reading.get();
  const config::Config& config = ready.first;
  monitor_.reload(config, [&] {
    devices_.prepare(config);
    engine_.reload(config, ready.second);
  });
  log::info("reloaded {}", config_path_);
}

}  // namespace ipoib
