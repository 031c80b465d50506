#include "ethernet/nic.hpp"

#include <net/if.h>

#include <array>
#include <utility>

#include "base/error.hpp"
#include "ethernet/pci.hpp"

namespace ipoib {

Nic::Nic(std::string device, uint16_t mtu, std::unique_ptr<KernelInterface> netdev)
    : device_(std::move(device)), devargs_(device_), mtu_(mtu), netdev_(std::move(netdev)) {
  open();
  if (!port_->was_probed_here()) devargs_ = port_->devargs();
}

void Nic::open() {
  std::string devargs = device_;
  if (!find_ethdev(device_)) {
    require_probe_allowed(devargs_);
    const PciAdapters::Probe probe = PciAdapters().plan_probe(devargs_);
    // Before the probe, in which mlx5 already steers the port's traffic.
    if (!probe.netdev.empty()) take_netdev(if_nametoindex(probe.netdev.c_str()));
    devargs = probe.devargs;
  }
  port_.emplace(device_, devargs);
  try {
    if (port_->takes_netdev()) take_netdev(port_->info().if_index);
    events_.emplace(*port_);
  } catch (const Error&) {
    port_.reset();
    throw;
  }
}

void Nic::take_netdev(unsigned ifindex) {
  if (netdev_ && unsigned(netdev_->index()) == ifindex) return;
  netdev_.reset();
  std::array<char, IF_NAMESIZE> name{};
  if (if_indextoname(ifindex, name.data()) == nullptr) {
    throw Error("the kernel interface of {} is not in this network namespace", device_);
  }
  netdev_ = std::make_unique<KernelInterface>(name.data(), mtu_);
}

std::string Nic::failure() const {
  if (events_->was_removed()) return port_->name() + " was removed";
  return events_->was_reset() ? port_->name() + " was reset" : "";
}

bool Nic::is_usable() const {
  return events_ && !events_->was_removed() && !events_->was_reset() && !events_->is_recovering();
}

void Nic::reopen() {
  const auto lock = lock_ethdevs();
  if (events_ && events_->was_reset() && !events_->was_removed()) {
    events_->clear_reset();
    if (rte_eth_dev_reset(port_->id()) == 0) return;
  }
  events_.reset();
  if (port_) port_->remove_at_end();
  port_.reset();
  open();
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
