#pragma once

#include <array>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <variant>

#include "config/config.hpp"
#include "control/ethernet/ethernet_interface.hpp"
#include "control/file_routes.hpp"
#include "control/host/host_stack.hpp"
#include "control/link/hca_ports.hpp"
#include "control/link/ipoib_interface.hpp"
#include "control/routing/vrf.hpp"

namespace ipoib {

// The ports, interfaces and VRFs that a configuration asks for.
class Topology : Pinned {
 public:
  using Settings = std::variant<config::InfinibandInterface, config::EthernetInterface>;

  struct Member {
    Settings settings;
    std::vector<hca::Identity> ports;  // for InfiniBand: its own, then any backup
    InterfaceId id = 0;
    // Once it runs it has one of the first two, which the third points to.
    std::unique_ptr<IpoibInterface> ipoib;
    std::unique_ptr<EthernetInterface> ethernet;
    Interface* interface = nullptr;
    std::unique_ptr<HostInterface> host;
    std::unique_ptr<SharedLink> shared;  // in place of `host`, on a NIC that the kernel keeps

    const config::Interface& common() const;
    // Of what stands for it in the kernel, or 0.
    int ifindex() const;
  };

  // For whoever holds on to interfaces.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void before_removing(const Interface& interface) = 0;
  };

  Topology(Context& context, const Drivers& drivers)
      : context_(context),
        drivers_(drivers),
        hca_ports_(context, drivers.infiniband),
        groups_(context.tables()) {}
  ~Topology();

  // Before the first apply(): adapters that it names and that are absent now will be waited for.
  void await_absent_adapters(const config::Config& config);
  // Changes only what differs. After an Error it is part way, and can be given any configuration.
  // `before_creating` must be rid of whatever still bears the ID of a removed interface, since a
  // new one, in any VRF, may get that ID next.
  void apply(const config::Config& config, const std::function<void()>& before_creating);
  void advance();
  // Host interfaces are then dormant, so that keepalived and routing daemons hand traffic over.
  void set_draining(bool draining) { draining_ = draining; }
  bool is_draining() const { return draining_; }

  Interface* find(InterfaceId id) const { return by_id_[id]; }
  const Member* find(std::string_view name) const;
  const std::list<Member>& members() const { return members_; }
  const std::list<HcaPort>& hca_ports() const { return hca_ports_.all(); }
  std::list<NicPort>& nic_ports() { return nic_ports_; }
  const std::map<std::string, Vrf>& vrfs() const { return vrfs_; }
  HostStack* host_stack() { return host_stack_ ? &*host_stack_ : nullptr; }
  // Made on first use.
  Vrf& vrf(const std::string& name);
  Vrf& vrf_of(const Interface& interface) { return vrf(interface.vrf()); }
  NextHopGroups& next_hop_groups() { return groups_; }
  void add_observer(Observer& observer) { observers_.push_back(&observer); }
  void remove_observer(Observer& observer) { std::erase(observers_, &observer); }

 private:
  using PortQueues = std::map<Guid, config::QueueSettings>;

  std::list<Member> plan(const config::Config& config);
  void remove_in_the_way_of(const std::list<Member>& wanted);
  void create(std::list<Member>& missing, const config::Config& config, const PortQueues& queues);
  void make_interface(Member& member);
  void update(Member& member, const Settings& settings);
  void remove_if(const std::function<bool(const Member&)>& is_unwanted);
  void remove_unused_ports();
  void remove_unused_vrfs();
  void follow_bindings();
  void isolate();
  void lend_addresses();
  void advance_host_stack();
  bool take_from_all(bool (Interface::*changed)());
  void assign_ids(std::list<Member>& missing);

  std::vector<HcaPort*> hca_ports_for(const Member& member);
  NicPort& nic_port_for(const config::EthernetInterface& settings, uint16_t mtu = 0);
  unsigned next_first_worker() { return first_worker_++ % context_.workers().size(); }

  Context& context_;
  Drivers drivers_;
  HcaPorts hca_ports_;
  std::list<NicPort> nic_ports_;
  NextHopGroups groups_;
  std::map<std::string, Vrf> vrfs_;
  std::optional<HostStack> host_stack_;
  std::list<Member> members_;
  std::array<Interface*, max_interfaces> by_id_{};
  FileRoutes file_routes_;
  std::vector<Observer*> observers_;
  InterfaceId next_id_ = 0;
  unsigned first_worker_ = 0;
  bool draining_ = false;
};

}  // namespace ipoib
