#include "ethernet/framed_port.hpp"

#include <net/if.h>

#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "device/shared_nic.hpp"
#include "ethernet/background_retry.hpp"
#include "ethernet/device.hpp"
#include "ethernet/owners.hpp"
#include "ethernet/pci.hpp"

namespace ipoib {
namespace {

constexpr uint16_t smallest_mtu = 68;
constexpr uint16_t largest_mtu = 16384;
constexpr uint16_t last_vlan = 4094;

EthernetSettings checked(EthernetSettings settings) {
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
  unsigned sent_buffers_kept() const override { return device_->sent_buffers_kept(); }
  uint16_t buffer_bytes_needed() const override { return device_->buffer_bytes_needed(); }
  void start(std::span<const QueueContext> workers) override {
    workers_.assign(workers.begin(), workers.end());
    start_device(filters_);
    is_running_ = true;
  }

  std::string failure() override {
    if (!reopening_) return device_->failure();
    const std::string error = reopening_->retry.last_error();
    return reopening_->failure + (error.empty() ? "" : ", and cannot be reopened yet: " + error);
  }

  bool reopen() override {
    if (!reopening_) {
      is_running_ = false;
      queues_.clear();
      reopening_ = std::make_unique<Reopening>(*this);
    }
    if (!reopening_->retry.is_done()) return false;
    const bool have_filters_changed = reopening_->filters != filters_;
    reopening_.reset();
    is_running_ = true;
    framer_.set_mac(device_->mac());
    if (have_filters_changed) apply(filters_);
    return true;
  }

  unsigned queue_count() const override { return device_->queue_count(); }
  Queue& queue(unsigned index) override { return *queues_[index]; }

  void add_interface(InterfaceId interface, std::optional<uint16_t> vlan) override {
    if (vlan && (*vlan == 0 || *vlan > last_vlan)) {
      throw Error("a VLAN must be from 1 to {}, not {}", last_vlan, *vlan);
    }
    const std::string& name = settings_.members.empty() ? settings_.device : settings_.members[0];
    if (!framer_.add_interface(interface, vlan)) {
      throw Error("two interfaces use {} with {}: give each a vlan of its own", name,
                  vlan ? fmt::format("VLAN {}", *vlan) : "no VLAN");
    }
    if (!vlan) return;
    if (is_running_ && !device_->set_vlan(*vlan, true)) {
      framer_.remove_interface(interface);
      throw Error("{} may not receive VLAN {}: on its PF, trust this VF and give it no VLAN", name,
                  *vlan);
    }
    filters_.vlans[interface] = *vlan;
  }
  void remove_interface(InterfaceId interface) override {
    framer_.remove_interface(interface);
    const auto vlan = filters_.vlans.extract(interface);
    if (vlan && is_running_) device_->set_vlan(vlan.mapped(), false);
  }
  void set_multicast(std::span<const MacAddress> groups) override {
    filters_.groups.assign(groups.begin(), groups.end());
    if (is_running_) device_->set_multicast(groups);
  }
  void hear_all_groups() override {
    filters_.all_groups = true;
    if (is_running_) device_->hear_all_groups();
  }

  MacAddress mac() const override { return reopening_ ? reopening_->mac : device_->mac(); }
  EthernetLink link() override {
    if (reopening_) return {};
    const EthernetLink link = device_->link();
    if (settings_.share) framer_.set_mac(device_->mac());
    return link;
  }
  int numa_node() const override { return reopening_ ? reopening_->node : device_->numa_node(); }
  std::string driver() const override {
    return reopening_ ? reopening_->driver : device_->driver();
  }
  DeviceLosses losses() override { return reopening_ ? reopening_->losses : device_->losses(); }
  SharedNic* shared_nic() const override { return device_->shared_nic(); }

 private:
  // What the device must receive, which a reset makes it forget.
  struct Filters {
    std::map<InterfaceId, uint16_t> vlans;
    std::vector<MacAddress> groups;
    bool all_groups = false;

    bool operator==(const Filters&) const = default;
  };

  // While it exists, its thread has the device and the queues, and the port answers from here.
  struct Reopening {
    explicit Reopening(FramedPort& port)
        : failure(port.failure()),
          mac(port.mac()),
          node(port.numa_node()),
          driver(port.driver()),
          losses(port.losses()),
          filters(port.filters_),
          retry([this, &port] {
            port.device_->reopen();
            port.start_device(filters);
          }) {}

    std::string failure;
    MacAddress mac;
    int node;
    std::string driver;
    DeviceLosses losses;
    Filters filters;
    BackgroundRetry retry;
  };

  void start_device(const Filters& filters) {
    queues_ =
        device_->start(queue_owners(workers_, settings_.first_worker, queue_count()), framer_);
    apply(filters);
  }

  void apply(const Filters& filters) {
    for (const auto& [interface, vlan] : filters.vlans) device_->set_vlan(vlan, true);
    device_->set_multicast(filters.groups);
    if (filters.all_groups) device_->hear_all_groups();
  }

  EthernetSettings settings_;
  std::unique_ptr<EthernetDevice> device_;
  Framer framer_;
  std::vector<QueueContext> workers_;
  std::vector<std::unique_ptr<Queue>> queues_;
  Filters filters_;
  bool is_running_ = false;
  std::unique_ptr<Reopening> reopening_;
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
  return std::make_unique<FramedPort>(settings, make_device);
}

}  // namespace ipoib
