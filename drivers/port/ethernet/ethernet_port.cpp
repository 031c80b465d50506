#include "port/ethernet/ethernet_port.hpp"

#include "base/error.hpp"
#include "port/ethernet/device.hpp"
#include "port/ethernet/owners.hpp"
#include "port/shared/shared_nic.hpp"

namespace ipoib {
namespace {

constexpr uint16_t smallest_mtu = 68;
constexpr uint16_t largest_mtu = 16384;
constexpr uint16_t last_vlan = 4094;

std::unique_ptr<EthernetDevice> make_device(const EthernetSettings& settings) {
  if (settings.device.empty() == settings.members.empty()) {
    throw Error("an Ethernet port needs either a device or the members of a bond");
  }
  if (settings.mtu < smallest_mtu || settings.mtu > largest_mtu) {
    throw Error("an Ethernet MTU must be from {} to {}, not {}", smallest_mtu, largest_mtu,
                settings.mtu);
  }
  if (settings.share) return std::make_unique<SharedNic>(settings);
  return is_kernel_interface(settings.device) ? make_packet_device(settings)
                                              : make_dpdk_device(settings);
}

}  // namespace

EthernetPort::EthernetPort(const EthernetSettings& settings)
    : settings_(settings),
      device_(make_device(settings)),
      framer_(std::make_unique<Framer>(device_->mac(),
                                       settings.share ? SharedNic::largest_mtu : settings.mtu)) {}

EthernetPort::~EthernetPort() = default;

void EthernetPort::start(std::span<const QueueContext> workers) {
  queues_ = device_->start(queue_owners(workers, settings_.first_worker, queue_count()), *framer_);
}

void EthernetPort::add_interface(InterfaceId interface, std::optional<uint16_t> vlan) {
  if (vlan && (*vlan == 0 || *vlan > last_vlan)) {
    throw Error("a VLAN must be from 1 to {}, not {}", last_vlan, *vlan);
  }
  if (vlan) device_->accept_vlans();
  if (!framer_->add_interface(interface, vlan)) {
    throw Error("two interfaces use {} with {}: give each a vlan of its own",
                settings_.members.empty() ? settings_.device : settings_.members.front(),
                vlan ? fmt::format("VLAN {}", *vlan) : "no VLAN");
  }
}

void EthernetPort::remove_interface(InterfaceId interface) { framer_->remove_interface(interface); }

void EthernetPort::set_multicast(std::span<const MacAddress> groups) {
  device_->set_multicast(groups);
}

void EthernetPort::hear_all_groups() { device_->hear_all_groups(); }

EthernetLink EthernetPort::link() const {
  const EthernetLink link = device_->link();
  if (settings_.share) framer_->set_mac(device_->mac());
  return link;
}

SharedNic* EthernetPort::shared_nic() const { return dynamic_cast<SharedNic*>(device_.get()); }

unsigned EthernetPort::buffers_needed() const { return device_->buffers_needed(); }
uint16_t EthernetPort::buffer_bytes_needed() const { return device_->buffer_bytes_needed(); }
unsigned EthernetPort::queue_count() const { return device_->queue_count(); }
MacAddress EthernetPort::mac() const { return device_->mac(); }
int EthernetPort::numa_node() const { return device_->numa_node(); }
std::string EthernetPort::driver() const { return device_->driver(); }
DeviceLosses EthernetPort::losses() { return device_->losses(); }

}  // namespace ipoib
