#include "ethernet/nic.hpp"

#include <net/if.h>

#include <array>
#include <utility>

#include "base/error.hpp"
#include "ethernet/pci.hpp"

namespace ipoib {

Nic::Nic(std::string device, uint16_t mtu) : device_(std::move(device)), devargs_(device_) {
  open(mtu);
  if (!port_->was_probed_here()) devargs_ = port_->devargs();
}

Nic::Nic(std::string devargs, uint16_t mtu, const std::string& interface)
    : device_(std::move(devargs)),
      devargs_(device_),
      interface_(interface),
      netdev_(std::make_unique<KernelInterface>(interface, mtu)) {
  open(mtu);
}

void Nic::open(uint16_t mtu) {
  if (netdev_) netdev_->poll();
  if (!interface_.empty() && !netdev_->loss().empty()) netdev_->take(interface_, mtu);
  std::string devargs = device_;
  if (!find_ethdev(device_)) {
    require_probe_allowed(devargs_);
    const PciAdapters::Probe probe = PciAdapters().plan_probe(devargs_);
    // Before the probe, in which mlx5 already steers the port's traffic.
    if (!probe.netdev.empty()) take_netdev(if_nametoindex(probe.netdev.c_str()), mtu);
    devargs = probe.devargs;
  }
  port_.emplace(device_, devargs);
  try {
    ifindex_ = port_->info().if_index;
    if (port_->takes_netdev()) take_netdev(ifindex_, mtu);
    events_.emplace(*port_);
  } catch (const Error&) {
    port_.reset();
    throw;
  }
  presence_ = Presence::present;
}

void Nic::take_netdev(unsigned ifindex, uint16_t mtu) {
  if (netdev_ && unsigned(netdev_->index()) == ifindex && netdev_->loss().empty()) return;
  std::array<char, IF_NAMESIZE> name{};
  if (if_indextoname(ifindex, name.data()) == nullptr) {
    throw Error("the kernel interface of {} is not in this network namespace", device_);
  }
  if (netdev_ && !netdev_->loss().empty()) return netdev_->take(name.data(), mtu);
  netdev_.reset();
  netdev_ = std::make_unique<KernelInterface>(name.data(), mtu, KernelInterface::HeldBy::index);
}

void Nic::poll(uint16_t mtu) {
  if (netdev_) netdev_->poll();
  std::array<char, IF_NAMESIZE> name{};
  const bool is_gone =
      netdev_ ? !netdev_->loss().empty()
              : ifindex_ != 0 && if_indextoname(ifindex_, name.data()) == nullptr && errno == ENXIO;
  if (!is_gone) return;
  presence_ = Presence::gone;
  if (interface_.empty()) return;
  try {
    netdev_->take(interface_, mtu);
    presence_ = Presence::back;
  } catch (const Error&) {
    return;  // the next poll tries again
  }
}

// A bond sends past a kernel interface that is gone, so it need not restart until that is back.
std::string Nic::failure() const {
  const Presence presence = presence_;
  if (presence == Presence::back) return member_is_back(interface_);
  if (events_->was_removed() || (presence == Presence::gone && interface_.empty())) {
    return port_->name() + " was removed";
  }
  return events_->was_reset() ? port_->name() + " was reset" : "";
}

bool Nic::is_usable() const {
  return events_ && !events_->was_removed() && !events_->was_reset() && !events_->is_recovering() &&
         presence_ == Presence::present;
}

void Nic::reopen(uint16_t mtu) {
  const auto lock = lock_ethdevs();
  if (events_ && events_->was_reset() && !events_->was_removed() &&
      presence_ == Presence::present) {
    events_->clear_reset();
    if (rte_eth_dev_reset(port_->id()) == 0) return;
  }
  events_.reset();
  if (port_) port_->remove_at_end();
  port_.reset();
  open(mtu);
}

// Whether a reset or a start clears the counters depends on the PMD.
void Nic::on_started() {
  DeviceLosses earlier;
  add_losses(earlier);
}

void Nic::add_losses(DeviceLosses& total) {
  rte_eth_stats stats{};
  if (!is_usable() || rte_eth_stats_get(port_->id(), &stats) != 0) return;
  const auto increase = [](uint64_t& last, uint64_t now) {
    const uint64_t before = std::exchange(last, now);
    return now >= before ? now - before : now;
  };
  total.missed += increase(counted_.missed, stats.imissed);
  total.no_buffer += increase(counted_.no_buffer, stats.rx_nombuf);
  total.receive_errors += increase(counted_.receive_errors, stats.ierrors);
}

}  // namespace ipoib
