#include "ethernet/framed_port.hpp"

#include "base/error.hpp"
#include "device/shared_nic.hpp"
#include "ethernet/device.hpp"
#include "ethernet/owners.hpp"

namespace ipoib {
namespace {

constexpr uint16_t smallest_mtu = 68;
constexpr uint16_t largest_mtu = 16384;
constexpr uint16_t last_vlan = 4094;

const EthernetSettings& checked(const EthernetSettings& settings) {
  if (settings.device.empty() == settings.members.empty()) {
    throw Error("an Ethernet port needs either a device or the members of a bond");
  }
  if (settings.mtu < smallest_mtu || settings.mtu > largest_mtu) {
    throw Error("an Ethernet MTU must be from {} to {}, not {}", smallest_mtu, largest_mtu,
                settings.mtu);
  }
  return settings;
}

class FramedPort final : public EthernetPort {
 public:
  FramedPort(const EthernetSettings& settings, EthernetDevice::Factory* make_device)
      : settings_(checked(settings)),
        device_(make_device(settings)),
        framer_(device_->mac(), settings.share ? SharedNic::largest_mtu : settings.mtu) {}

  unsigned buffers_needed() const override { return device_->buffers_needed(); }
  uint16_t buffer_bytes_needed() const override { return device_->buffer_bytes_needed(); }
  void start(std::span<const QueueContext> workers) override {
    queues_ = device_->start(queue_owners(workers, settings_.first_worker, queue_count()), framer_);
  }
  unsigned queue_count() const override { return device_->queue_count(); }
  Queue& queue(unsigned index) override { return *queues_[index]; }

  void add_interface(InterfaceId interface, std::optional<uint16_t> vlan) override {
    if (vlan && (*vlan == 0 || *vlan > last_vlan)) {
      throw Error("a VLAN must be from 1 to {}, not {}", last_vlan, *vlan);
    }
    if (vlan) device_->accept_vlans();
    if (!framer_.add_interface(interface, vlan)) {
      throw Error("two interfaces use {} with {}: give each a vlan of its own",
                  settings_.members.empty() ? settings_.device : settings_.members.front(),
                  vlan ? fmt::format("VLAN {}", *vlan) : "no VLAN");
    }
  }
  void remove_interface(InterfaceId interface) override { framer_.remove_interface(interface); }
  void set_multicast(std::span<const MacAddress> groups) override {
    device_->set_multicast(groups);
  }
  void hear_all_groups() override { device_->hear_all_groups(); }

  MacAddress mac() const override { return device_->mac(); }
  EthernetLink link() override {
    const EthernetLink link = device_->link();
    if (settings_.share) framer_.set_mac(device_->mac());
    return link;
  }
  int numa_node() const override { return device_->numa_node(); }
  std::string driver() const override { return device_->driver(); }
  DeviceLosses losses() override { return device_->losses(); }
  SharedNic* shared_nic() const override { return device_->shared_nic(); }

 private:
  EthernetSettings settings_;
  std::unique_ptr<EthernetDevice> device_;
  Framer framer_;
  std::vector<std::unique_ptr<Queue>> queues_;
};

}  // namespace

std::unique_ptr<EthernetDevice> make_own_device(const EthernetSettings& settings) {
  return is_kernel_interface(settings.device) ? make_packet_device(settings)
                                              : make_dpdk_device(settings);
}

std::unique_ptr<EthernetPort> make_framed_port(const EthernetSettings& settings,
                                               EthernetDevice::Factory* make_device) {
  return std::make_unique<FramedPort>(settings, make_device);
}

}  // namespace ipoib
