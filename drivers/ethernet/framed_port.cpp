#include "ethernet/framed_port.hpp"

#include <net/if.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "device/shared_nic.hpp"
#include "ethernet/check.hpp"
#include "ethernet/device_thread.hpp"
#include "ethernet/owners.hpp"
#include "ethernet/pci.hpp"

namespace ipoib {
namespace {

constexpr uint16_t last_vlan = 4094;

class FramedPort final : public EthernetPort {
 public:
  FramedPort(const EthernetSettings& settings, EthernetDevice::Factory* make_device)
      : settings_(settings),
        device_(make_device(settings)),
        framer_(device_->mac(), settings.share ? SharedNic::largest_mtu : settings.mtu),
        thread_(*device_, framer_, settings.mtu) {}

  unsigned buffers_needed() const override { return buffers_needed_; }
  unsigned sent_buffers_kept() const override { return sent_buffers_kept_; }
  uint16_t buffer_bytes_needed() const override { return buffer_bytes_needed_; }
  void start(std::span<const QueueContext> workers) override {
    thread_.start(queue_owners(workers, settings_.first_worker, queue_count()));
  }

  bool can_carry(uint16_t mtu) const override { return mtu <= thread_.status().mtu_room; }
  void set_mtu(uint16_t mtu) override {
    if (!settings_.share) thread_.set_mtu(mtu);
  }
  void raise_mtu(uint16_t mtu) override { thread_.raise_mtu(mtu); }
  RaisedMtu raised_mtu() const override { return thread_.raised_mtu(); }
  void leave_in_place() override { thread_.leave_in_place(); }

  std::string failure() override { return thread_.failure(); }
  bool reopen() override { return thread_.reopen(); }

  unsigned queue_count() const override { return device_->queue_count(); }
  Queue& queue(unsigned index) override { return thread_.queue(index); }

  void add_interface(InterfaceId interface, std::optional<uint16_t> vlan) override {
    if (vlan && (*vlan == 0 || *vlan > last_vlan)) {
      throw Error("a VLAN must be from 1 to {}, not {}", last_vlan, *vlan);
    }
    if (!framer_.add_interface(interface, vlan)) {
      throw Error("two interfaces use {} with {}: give each a vlan of its own", name(),
                  vlan ? fmt::format("VLAN {}", *vlan) : "no VLAN");
    }
    if (!vlan) return;
    vlans_[interface] = *vlan;
    if (gather_filters()) return;
    remove_interface(interface);
    refuse_vlan(*vlan);
  }
  void require_vlans(std::span<const uint16_t> vlans) override {
    DeviceThread::Filters trial = filters_;
    const auto refused = std::ranges::find_if(vlans, [&](uint16_t vlan) {
      return trial.vlans.insert(vlan).second && !thread_.set_filters(trial);
    });
    if (trial.vlans != filters_.vlans) thread_.set_filters(filters_);
    if (refused != vlans.end()) refuse_vlan(*refused);
  }
  void remove_interface(InterfaceId interface) override {
    framer_.remove_interface(interface);
    if (vlans_.erase(interface) + receptions_.erase(interface) != 0) gather_filters();
  }
  bool set_reception(InterfaceId interface, const Reception& reception) override {
    receptions_[interface] = reception;
    framer_.set_reception(interface, reception);
    return gather_filters();
  }
  void set_multicast(std::span<const MacAddress> groups) override {
    filters_.groups.assign(groups.begin(), groups.end());
    thread_.set_filters(filters_);
  }
  void hear_all_groups() override {
    filters_.all_groups = true;
    thread_.set_filters(filters_);
  }

  MacAddress mac() const override { return thread_.mac(); }
  EthernetLink link() override { return thread_.link(); }
  bool has_link_changed() const override { return thread_.has_link_changed(); }
  int numa_node() const override { return thread_.status().numa_node; }
  std::string driver() const override { return thread_.status().driver; }
  DeviceLosses losses() override { return thread_.losses(); }
  SharedNic* shared_nic() const override { return device_->shared_nic(); }

 private:
  const std::string& name() const {
    return settings_.members.empty() ? settings_.device : settings_.members[0];
  }
  [[noreturn]] void refuse_vlan(uint16_t vlan) const {
    throw Error("{} may not receive VLAN {}: on its PF, trust this VF and give it no VLAN", name(),
                vlan);
  }
  bool gather_filters() {
    filters_.vlans.clear();
    filters_.unicast.clear();
    filters_.is_promiscuous = false;
    for (const auto& [interface, vlan] : vlans_) filters_.vlans.insert(vlan);
    for (const auto& [interface, reception] : receptions_) {
      // Filters see only the outer tag.
      if (!vlans_.contains(interface)) {
        filters_.vlans.insert(reception.vlans.begin(), reception.vlans.end());
      }
      if (reception.mac) filters_.unicast.insert(*reception.mac);
      filters_.unicast.insert(reception.unicast.begin(), reception.unicast.end());
      filters_.is_promiscuous |= reception.is_promiscuous;
    }
    return thread_.set_filters(filters_);
  }

  EthernetSettings settings_;
  std::unique_ptr<EthernetDevice> device_;
  // The device cannot be asked while it is being reopened.
  unsigned buffers_needed_ = device_->buffers_needed();
  unsigned sent_buffers_kept_ = device_->sent_buffers_kept();
  uint16_t buffer_bytes_needed_ = device_->buffer_bytes_needed();
  Framer framer_;
  std::map<InterfaceId, uint16_t> vlans_;
  std::map<InterfaceId, Reception> receptions_;
  DeviceThread::Filters filters_;
  DeviceThread thread_;
};

}  // namespace

std::unique_ptr<EthernetDevice> make_own_device(const EthernetSettings& settings) {
  if (!is_kernel_interface(settings.device)) return make_dpdk_device(settings);
  const auto devargs =
      PciAdapters().devargs_of(settings.device, if_nametoindex(settings.device.c_str()));
  if (!devargs) return make_packet_device(settings);
  try {
    EthernetSettings by_address = settings;
    by_address.device = *devargs;
    return make_dpdk_device(by_address);
  } catch (const Error& error) {
    auto device = make_packet_device(settings);
    log::warning("{} runs on packet sockets, which are slow: {}", settings.device, error.what());
    return device;
  }
}

std::unique_ptr<EthernetPort> make_framed_port(const EthernetSettings& settings,
                                               EthernetDevice::Factory* make_device) {
  check_settings(settings);
  return std::make_unique<FramedPort>(settings, make_device);
}

}  // namespace ipoib
