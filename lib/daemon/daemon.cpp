#include "daemon/daemon.hpp"

#include <sys/signalfd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.hpp"
#include "base/log.hpp"
#include "daemon/eal.hpp"
#include "daemon/reports.hpp"
#include "daemon/runner.hpp"

namespace ipoib {
namespace {

Devices& prepared(Devices& devices, const config::Config& config) {
  devices.prepare(config);
  return devices;
}

CoreSettings on_every_lcore() {
  CoreSettings settings;
  settings.crew.lcores = Eal::worker_lcores();
  settings.seed = std::random_device()();
  return settings;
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

Daemon::Daemon(const Settings& settings, const Signals& signals)
    : config_path_(settings.config_path),
      signal_watch_(loop_, signals.fd(),
                    [this, &signals] {
                      while (const std::optional<int> signal = signals.next()) on_signal(*signal);
                    }),
      server_(loop_, settings.socket_path, [this](api::Call& call) { return answer(call); }),
      engine_(loop_, prepared(devices_, settings.config), on_every_lcore(), settings.config,
              Clock::now()) {
  const size_t workers = engine_.core().crew.size();
  log::info("version {} running with {} worker{}; control socket {}", IPOIB_VERSION, workers,
            workers == 1 ? "" : "s", settings.socket_path);
}

void Daemon::run() {
  while (!stopping_) {
    const Instant now = Clock::now();
    devices_.advance(now);
    engine_.step(now);
    server_.advance(now);
    await_work(loop_, engine_.core().crew);
  }
  log::info("stopping");
}

api::Json Daemon::answer(api::Call& call) {
  const std::string& command = call.request().command;
  if (command == "drain" || command == "resume") return set_draining(command == "drain");
  if (command != "reload") return report(engine_, command);
  reload();
  return {{"reloaded", config_path_}};
}

api::Json Daemon::set_draining(bool draining) {
  if (std::exchange(engine_.core().draining, draining) != draining) {
    log::info("{}", draining ? "draining: the host interfaces are dormant" : "resumed");
  }
  return {{"draining", draining}, {"transit_packets", engine_.transit_packets()}};
}

void Daemon::on_signal(int signal) {
  stopping_ |= signal != SIGHUP;
  if (stopping_) return;
  try {
    reload();
  } catch (const Error& error) {
    log::error("not reloaded: {}", error.what());
  }
}

void Daemon::reload() {
  if (config_path_.empty()) throw Error("there is no file to reload: start with --config FILE");
  const config::Config config = config::load(config_path_);
  devices_.prepare(config);
  engine_.reload(config);
  log::info("reloaded {}", config_path_);
}

}  // namespace ipoib
