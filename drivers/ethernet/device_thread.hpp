#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "ethernet/device.hpp"

namespace ipoib {

// Keeps the control core from waiting for a started device. A thread reopens the device after a
// failure. If the device is behind RTNL, that thread also polls its link and sets its filters.
// It also raises the MTU.
// EthernetPort documents the functions of the same names.
class DeviceThread : Pinned {
 public:
  // What the device must receive, which a reset makes it forget.
  struct Filters {
    std::set<uint16_t> vlans;
    std::vector<MacAddress> groups;
    bool all_groups = false;
    std::set<MacAddress> unicast;
    bool is_promiscuous = false;
  };

  struct Status {
    MacAddress mac;
    int numa_node = 0;
    std::string driver;
    uint16_t mtu_room = 0;
    EthernetLink link;
  };

  DeviceThread(EthernetDevice& device, Framer& framer, uint16_t mtu);
  ~DeviceThread();

  void start(std::vector<QueueContext> owners);
  Queue& queue(unsigned index) { return *queues_[index]; }

  std::string failure() const;
  bool reopen();
  void set_mtu(uint16_t mtu);
  void raise_mtu(uint16_t mtu);
  RaisedMtu raised_mtu() const;
  void leave_in_place() { leaves_in_place_ = true; }
  // False if the device is known to refuse something that is new in them.
  bool set_filters(const Filters& filters);

  Status status() const;
  MacAddress mac() const;
  EthernetLink link();
  bool has_link_changed() const { return has_link_changed_.load(); }
  DeviceLosses losses();

 private:
  // The thread leaves `reopening`, and the control core the others.
  enum class Phase : uint8_t { unstarted, running, reopening, reopened };

  bool is_served_by_caller() const { return !is_behind_rtnl_ && phase_ == Phase::running; }
  void wake();
  void run(const std::stop_token& stop);
  void serve();
  void serve_raise();
  void refuse_raise(uint16_t mtu, const std::string& reason);
  bool try_reopen();
  // These need device_mutex_.
  void start_device();
  bool apply_filters();
  void change_mtu(uint16_t mtu);
  void poll();

  EthernetDevice& device_;
  Framer& framer_;
  const bool is_behind_rtnl_;
  std::atomic<Phase> phase_{Phase::unstarted};
  std::atomic<uint16_t> mtu_;
  std::atomic<uint16_t> base_mtu_;  // from set_mtu()
  std::atomic<bool> has_link_changed_{false};
  // The control core's.
  DeviceLosses losses_;
  bool leaves_in_place_ = false;
  // The thread's.
  bool is_reopening_for_raise_ = false;

  // The control core takes it only if the device runs, and is not behind RTNL.
  std::mutex device_mutex_;
  std::vector<QueueContext> owners_;
  std::vector<std::unique_ptr<Queue>> queues_;
  Filters applied_;
  bool is_open_ = false;

  // Never held during a call of the device.
  mutable std::mutex mutex_;
  std::condition_variable_any woken_;
  bool has_work_ = false;
  Filters wanted_;
  uint16_t wanted_raise_ = 0;
  uint16_t refused_mtu_ = 0;
  std::string mtu_refusal_;
  Status status_;
  std::string failure_;  // for which it is being reopened
  std::string reopen_error_;

  std::jthread thread_;
};

}  // namespace ipoib
