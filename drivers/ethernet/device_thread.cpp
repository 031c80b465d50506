#include "ethernet/device_thread.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/time.hpp"

namespace ipoib {
namespace {

constexpr Duration device_poll_interval = 100ms;
constexpr Duration first_retry_pause = 50ms;
// A device that returns must serve within 2 s, yet DPDK logs each probe that fails.
constexpr Duration longest_retry_pause = 500ms;

}  // namespace

DeviceThread::DeviceThread(EthernetDevice& device, Framer& framer, uint16_t mtu)
    : device_(device),
      framer_(framer),
      is_behind_rtnl_(device.is_behind_rtnl()),
      mtu_(mtu),
      base_mtu_(mtu),
      status_{device.mac(), device.numa_node(), device.driver(), mtu} {}

DeviceThread::~DeviceThread() {
  thread_ = {};
  if (leaves_in_place_) device_.leave_in_place();
}

void DeviceThread::start(std::vector<QueueContext> owners) {
  const std::scoped_lock lock(device_mutex_);
  owners_ = std::move(owners);
  start_device();
  phase_ = Phase::running;
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void DeviceThread::start_device() {
  queues_ = device_.start(owners_, framer_);
  applied_ = {};
  apply_filters();
  poll();
  const int node = device_.numa_node();
  std::string driver = device_.driver();
  const uint16_t room = device_.mtu_room();
  is_open_ = true;
  const std::scoped_lock lock(mutex_);
  status_.numa_node = node;
  status_.driver = std::move(driver);
  status_.mtu_room = room;
}

bool DeviceThread::apply_filters() {
  std::unique_lock lock(mutex_);
  const Filters wanted = wanted_;
  lock.unlock();
  Filters old = std::exchange(applied_, wanted);
  bool is_accepted = true;
  for (const uint16_t vlan : wanted.vlans) {
    if (old.vlans.erase(vlan) == 0 && !device_.set_vlan(vlan, true)) is_accepted = false;
  }
  for (const uint16_t vlan : old.vlans) device_.set_vlan(vlan, false);
  for (const MacAddress& mac : wanted.unicast) {
    if (old.unicast.erase(mac) == 0 && !device_.set_unicast(mac, true)) is_accepted = false;
  }
  for (const MacAddress& mac : old.unicast) device_.set_unicast(mac, false);
  if (wanted.is_promiscuous != old.is_promiscuous) {
    is_accepted &= device_.set_promiscuous(wanted.is_promiscuous);
  }
  if (wanted.groups != old.groups) device_.set_multicast(wanted.groups);
  if (wanted.all_groups && !old.all_groups) device_.hear_all_groups();
  return is_accepted;
}

void DeviceThread::poll() {
  EthernetLink link = device_.link();
  const MacAddress mac = device_.mac();
  framer_.set_mac(mac);
  const std::scoped_lock lock(mutex_);
  if (link != status_.link) has_link_changed_ = true;
  status_.link = std::move(link);
  status_.mac = mac;
}

void DeviceThread::wake() {
  const std::scoped_lock lock(mutex_);
  has_work_ = true;
  woken_.notify_one();
}

void DeviceThread::run(const std::stop_token& stop) {
  const Duration usual_pause = is_behind_rtnl_ ? device_poll_interval : longest_retry_pause;
  Duration pause = usual_pause;
  Duration retry_pause = first_retry_pause;
  Instant probed{};
  while (true) {
    std::unique_lock lock(mutex_);
    woken_.wait_for(lock, stop, pause, [this] { return has_work_; });
    has_work_ = false;
    lock.unlock();
    if (stop.stop_requested()) return;
    serve_raise();
    if (phase_ == Phase::reopening && !try_reopen()) {
      pause = std::exchange(retry_pause, std::min(2 * retry_pause, longest_retry_pause));
      continue;
    }
    pause = usual_pause;
    retry_pause = first_retry_pause;
    if (is_behind_rtnl_) serve();
    if (Clock::now() - probed < longest_retry_pause) continue;
    device_.probe_absent_members(mtu_);
    probed = Clock::now();
  }
}

void DeviceThread::serve() try {
  const std::scoped_lock lock(device_mutex_);
  apply_filters();
  poll();
} catch (const std::exception& error) {
  const std::scoped_lock lock(mutex_);
  status_.link = {.problem = error.what(), .has_failed = true};
}

bool DeviceThread::try_reopen() try {
  const std::scoped_lock lock(device_mutex_);
  const uint16_t mtu = mtu_;
  is_open_ = false;
  queues_.clear();
  device_.reopen(mtu);
  start_device();
  is_reopening_for_raise_ = false;
  phase_ = Phase::reopened;
  // set_mtu() does not wait for an attempt.
  if (mtu_ != mtu) device_.set_mtu(mtu_);
  return true;
} catch (const std::exception& error) {
  // Some drivers refuse an MTU only as they start.
  if (std::exchange(is_reopening_for_raise_, false) && mtu_ > base_mtu_) {
    refuse_raise(mtu_.exchange(base_mtu_), error.what());
    framer_.set_mtu(mtu_);
  }
  const std::scoped_lock lock(mutex_);
  reopen_error_ = error.what();
  return phase_ != Phase::reopening;
}

std::string DeviceThread::failure() const {
  if (phase_ == Phase::running) {
    if (std::string failure = device_.failure(); !failure.empty()) return failure;
  }
  const std::scoped_lock lock(mutex_);
  if (failure_.empty()) return status_.link.has_failed ? status_.link.problem : "";
  return failure_ + (reopen_error_.empty() ? "" : ", and cannot be reopened yet: " + reopen_error_);
}

bool DeviceThread::reopen() {
  if (phase_ == Phase::running) {
    losses();
    std::string cause = failure();
    std::unique_lock lock(mutex_);
    failure_ = std::move(cause);
    reopen_error_.clear();
    lock.unlock();
    phase_ = Phase::reopening;
    wake();
  }
  if (phase_ != Phase::reopened) return false;
  phase_ = Phase::running;
  std::unique_lock lock(mutex_);
  failure_.clear();
  const Filters latest = wanted_;
  lock.unlock();
  set_filters(latest);
  return true;
}

void DeviceThread::set_mtu(uint16_t mtu) {
  const uint16_t old = base_mtu_.exchange(mtu);
  if (phase_ == Phase::reopening) {
    mtu_ = mtu;
    framer_.set_mtu(mtu);
    return;
  }
  const std::scoped_lock device_lock(device_mutex_);
  std::unique_lock lock(mutex_);
  const uint16_t raised = std::min<uint16_t>(wanted_raise_, mtu_);
  lock.unlock();
  try {
    change_mtu(std::max(mtu, raised));
  } catch (const Error&) {
    base_mtu_ = old;
    throw;
  }
  if (is_open_) poll();
}

void DeviceThread::change_mtu(uint16_t mtu) {
  if (is_open_) device_.set_mtu(mtu);
  mtu_ = mtu;
  framer_.set_mtu(mtu);
}

void DeviceThread::raise_mtu(uint16_t mtu) {
  {
    const std::scoped_lock lock(mutex_);
    wanted_raise_ = mtu;
    refused_mtu_ = 0;
  }
  wake();
}

RaisedMtu DeviceThread::raised_mtu() const {
  const std::scoped_lock lock(mutex_);
  return {mtu_, refused_mtu_, mtu_refusal_};
}

void DeviceThread::serve_raise() {
  const auto wanted = [this] {
    const std::scoped_lock lock(mutex_);
    return refused_mtu_ != 0 ? mtu_.load() : std::max(wanted_raise_, base_mtu_.load());
  };
  if (wanted() == mtu_) return;
  const std::scoped_lock device_lock(device_mutex_);
  const uint16_t mtu = wanted();
  // Only an open device can say whether it has room.
  if (mtu > mtu_ && !is_open_) return;
  try {
    if (mtu > mtu_) device_.require_mtu(mtu);
    change_mtu(mtu);
    is_reopening_for_raise_ = is_open_ && !device_.failure().empty();
  } catch (const Error& error) {
    refuse_raise(mtu, error.what());
  }
}

void DeviceThread::refuse_raise(uint16_t mtu, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (mtu != wanted_raise_) return;
  refused_mtu_ = mtu;
  mtu_refusal_ = reason;
}

bool DeviceThread::set_filters(const Filters& filters) {
  {
    const std::scoped_lock lock(mutex_);
    wanted_ = filters;
  }
  if (is_behind_rtnl_) wake();
  if (!is_served_by_caller()) return true;
  const std::scoped_lock lock(device_mutex_);
  return apply_filters();
}

auto DeviceThread::status() const -> Status {
  const std::scoped_lock lock(mutex_);
  return status_;
}

MacAddress DeviceThread::mac() const {
  const std::scoped_lock lock(mutex_);
  return status_.mac;
}

EthernetLink DeviceThread::link() {
  if (is_served_by_caller()) {
    const std::scoped_lock lock(device_mutex_);
    poll();
  }
  const std::scoped_lock lock(mutex_);
  has_link_changed_ = false;
  return phase_ == Phase::running ? status_.link : EthernetLink{};
}

DeviceLosses DeviceThread::losses() {
  if (phase_ != Phase::running) return losses_;
  std::unique_lock lock(device_mutex_, std::defer_lock);
  if (!is_behind_rtnl_) lock.lock();
  return losses_ = device_.losses();
}

}  // namespace ipoib
