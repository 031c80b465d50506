#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "control/engine.hpp"
#include "manage/api/server.hpp"
#include "manage/daemon/service_manager.hpp"
#include "manage/daemon/signals.hpp"
#include "manage/inspect/inspector.hpp"
#include "manage/metrics/monitor.hpp"

namespace ipoib {

// An engine on every lcore, with its control socket.
class Daemon : Pinned {
 public:
  struct Settings {
    config::Config config;
    std::string config_path;                      // empty if there is no file
    std::string socket_path;                      // empty for no control socket
    std::optional<std::vector<unsigned>> lcores;  // of the workers; by default all but the main one
    Stage* stage = nullptr;                       // must outlive the daemon
  };

  // After EAL has started. Throws Error. Without `signals` it is embedded in another program, so
  // it does not notify systemd, and listens on no TCP port that the file does not name.
  Daemon(const Settings& settings, const Drivers& drivers, const Signals* signals = nullptr);

  // Until stop(), SIGTERM or SIGINT. It calls `after_step` in every round.
  void run(const std::function<void()>& after_step = {});
  // From any thread, even before run(), which then returns within a tick.
  void stop() noexcept { stopping_.store(true); }

  // While run() runs, these are for its thread alone.
  Engine& engine() { return engine_; }
  // Reads the file again, and keeps the engine going meanwhile. If it throws Error, nothing has
  // changed.
  void reload();

 private:
  class Reload;

  api::Json answer(api::Call& call);
  api::Json set_draining(bool draining);
  std::unique_ptr<api::Server> serve(const std::string& path);
  void round();
  void on_signal(int signal);
  // `done` gets the outcome, once the file is applied or refused.
  void start_reload(const Background::Done& done);

  std::string config_path_;
  EventLoop loop_;
  std::optional<EventLoop::Watch> signal_watch_;
  std::optional<ServiceManager> service_manager_;
  // First, so that a second daemon is turned away before it touches a device.
  std::unique_ptr<api::Server> server_;
  monitoring::Monitor monitor_;
  Engine engine_;
  inspect::Inspector inspector_{engine_};
  bool has_had_sighup_ = false;
  std::atomic<bool> stopping_{false};
  // Last, as its thread uses the rest. ARP and the SA must not wait for what it does.
  Background background_{loop_};
};

}  // namespace ipoib
