#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "net/adapters.hpp"
#include "net/statistics.hpp"
#include "net/switchboard.hpp"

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
    std::string name;
    hca::Identity port;
    Pkey pkey;
    std::vector<QueueSupply> supplies;  // for each lane
    size_t receive_queues = 1;
    config::QueueSettings queues;
    std::function<void(const LinkStatus&)> on_link;  // runs on the control thread
  };

  // Throws Error.
  Session(Settings settings, Adapters& adapters, PortState& state);
  ~Session() { stop(); }

  // Gives back every mbuf. Only core() is of use afterwards, for its counters.
  void stop() noexcept;
  const Core& core() const { return core_; }

 private:
  void start_lanes();
  void start_thread();
  void run() noexcept;
  Duration step();
  void follow_link();

  Settings settings_;
  Adapters& adapters_;
  PortState& state_;
  EventLoop loop_;
  EventLoop::Watch bell_watch_;
  Core core_;
  std::optional<HcaPort> port_;
  std::optional<IpoibInterface> interface_;
  std::optional<Switchboard> switchboard_;
  LinkStatus link_;
  RareLog error_log_;
  std::atomic<bool> stopping_{false};
  std::optional<pthread_t> thread_;
};

}  // namespace ipoib::net
