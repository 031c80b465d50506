#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "control/link/hca_ports.hpp"
#include "net/embedded_load.hpp"
#include "net/l2_emulation.hpp"
#include "net/statistics.hpp"

namespace ipoib::net {

struct LinkStatus {
  bool is_up = false;
  uint32_t megabits_per_second = 0;
  uint16_t mtu = 0;  // the broadcast group's

  bool operator==(const LinkStatus&) const = default;
};

// A port from start to stop: the engine's HcaPort and IpoibInterface, and the thread that drives
// them. All recovery from faults is theirs.
class Session : Pinned {
 public:
  struct Settings {
    config::InfinibandInterface interface;
    hca::Identity port;
    std::vector<QueueSupply> supplies;  // for each queue
    size_t receive_queues = 1;
    std::function<void(const LinkStatus&)> on_link;  // runs on the control thread
  };

  // Throws Error.
  Session(Settings settings, Adapters& adapters, EmbeddedLoad& load, PortState& state);
  ~Session() { stop(); }

  // Gives back every mbuf. Only context() is of use afterwards, for its counters.
  void stop() noexcept;
  const Context& context() const { return context_; }

 private:
  void start_queues();
  void start_thread();
  void run() noexcept;
  Duration step();
  void aim_load();
  void follow_link();

  Settings settings_;
  EmbeddedLoad& load_;
  PortState& state_;
  EventLoop loop_;
  EventLoop::Watch bell_watch_;
  Context context_;
  HcaPorts ports_;
  HcaPort* port_ = nullptr;
  std::optional<IpoibInterface> interface_;
  std::optional<L2Emulation> l2_;
  LinkStatus link_;
  RareLog error_log_;
  std::atomic<bool> stopping_{false};
  std::optional<pthread_t> thread_;
};

}  // namespace ipoib::net
