#pragma once

#include <optional>
#include <string>

#include "api/server.hpp"
#include "control/engine.hpp"
#include "daemon/devices.hpp"

namespace ipoib {

// SIGTERM, SIGINT and SIGHUP as a descriptor. Create it before any thread, as they inherit its
// mask.
class Signals {
 public:
  Signals();
  int fd() const { return fd_.get(); }
  std::optional<int> next() const;

 private:
  FileDescriptor fd_;
};

// An engine on every lcore, with its control socket.
class Daemon : Pinned {
 public:
  struct Settings {
    config::Config config;
    std::string config_path;  // empty if there is no file
    std::string socket_path;
  };

  // After EAL has started. Throws Error.
  Daemon(const Settings& settings, const Signals& signals);
  // Until SIGTERM or SIGINT.
  void run();

 private:
  api::Json answer(api::Call& call);
  api::Json set_draining(bool draining);
  void on_signal(int signal);
  void reload();

  std::string config_path_;
  EventLoop loop_;
  EventLoop::Watch signal_watch_;
  // First, so that a second daemon is turned away before it touches a device.
  api::Server server_;
  Devices devices_;
  Engine engine_;
  bool stopping_ = false;
};

}  // namespace ipoib
