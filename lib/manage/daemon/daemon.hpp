#pragma once

#include <atomic>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "manage/api/server.hpp"
#include "manage/daemon/changes.hpp"
#include "manage/daemon/instance.hpp"
#include "manage/daemon/process.hpp"
#include "manage/daemon/service_manager.hpp"

namespace ipoib {

// An engine on every lcore, with its control socket.
class Daemon : Pinned {
 public:
  struct Settings {
    config::Config config;
    Engine::Rules rules;                          // if they are compiled already
    std::string config_path;                      // empty if there is no file
    std::string socket_path;                      // empty for no control socket
    std::optional<std::vector<unsigned>> lcores;  // of the workers; by default all but the main one
    Stage* stage = nullptr;                       // must outlive the daemon

    // Tells what this daemon leaves in the kernel from what another does.
    std::string owner() const;
  };

  // After EAL has started. Throws Error. Without `process` it is embedded in another program, so it
  // does not notify systemd, cannot restart, and listens on no TCP port that the file does not
  // name.
  Daemon(Settings settings, const Drivers& drivers, Process* process = nullptr);

  // Until stop() or a signal. It calls `after_step` in every round.
  void run(const std::function<void()>& after_step = {});
  // From any thread, even before run(), which then returns within a tick.
  void stop() noexcept { stopping_.store(true); }

  // While run() runs, these are for its thread alone.
  Engine& engine() { return instance_.engine(); }
  // Reads the file again, and keeps the engine going meanwhile. If it throws Error, nothing has
  // changed.
  void reload();

 private:
  Context::Settings context_settings(const Settings& daemon);
  api::Json answer(api::Call& call);
  api::Json answer_by(api::Call& call, std::function<std::unique_ptr<Change>()> make);
  api::Json set_draining(bool draining);
  std::unique_ptr<Change> next_reload();
  void serve(const std::string& path, api::Server::Sockets inherited);
  void round();
  void read_signals();
  void give_up_on(size_t worker, const std::string& owner);
  void serve_sighup();
  void take_over();
  void finish_taking_over();

  std::string config_path_;
  Process* process_;
  bool has_had_sighup_ = false;
  std::atomic<bool> stopping_{false};
  std::optional<Instant> give_up_at_;
  EventLoop loop_;
  std::optional<EventLoop::Watch> signal_watch_;
  std::optional<ServiceManager> service_manager_;
  std::unique_ptr<api::Server> server_;
  Instance instance_;
  std::optional<restart::Handover> handover_;  // until the predecessor has left
  std::future<api::Json> sighup_reload_;
  std::future<void> closing_;
  // Last, as their threads use the rest. ARP and the SA must not wait for what those do.
  Changes changes_;
  Background background_{loop_};
};

}  // namespace ipoib
