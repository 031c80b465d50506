#pragma once

#include <array>
#include <list>
#include <map>
#include <optional>

#include "control/host/host_stack.hpp"
#include "control/link/hca_ports.hpp"
#include "control/member.hpp"
#include "control/routing/vrf.hpp"

namespace ipoib {

// The ports, interfaces and VRFs that run. The Reconciler decides which those are.
class Topology : Pinned {
 public:
  using Member = ipoib::Member;

  // For whoever holds on to interfaces.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void before_removing(const Interface& interface) = 0;
  };

  Topology(Context& context, const Drivers& drivers)
      : context_(context), hca_ports_(context, drivers.infiniband), groups_(context.tables()) {}
  ~Topology();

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

  // The rest is for the Reconciler. Each call is short.
  std::list<Member>& members() { return members_; }
  HcaPorts& hcas() { return hca_ports_; }
  // Null if none runs on that device.
  NicPort* nic_port_for(const auto& settings) {
    for (NicPort& nic : nic_ports_) {
      if (same_device(nic.settings(), settings)) return &nic;
    }
    return nullptr;
  }
  bool is_in_use(const NicPort& nic) const;
  void close_unused_hca_ports();
  void erase_vrf(const std::string& name) { vrfs_.erase(name); }
  void start_host_stack(bool takes_over);
  void stop_host_stack() { host_stack_.reset(); }
  unsigned next_first_worker() { return first_worker_++ % context_.workers().size(); }

  // Its ports must run. It is isolated from all others, and they from it, until isolate().
  void add(const Member& wanted);
  void update(Member& member, const Member::Settings& settings);
  void isolate(const Member& from);
  // The first of three steps. The member is then only in leaving(), and routes stop using it.
  void withdraw(Member& member);
  // Once no route does. Then isolate() all that stay, before an ID changes hands.
  void forget_leaving();
  std::list<Member>& leaving() { return leaving_; }
  void erase_first_leaving();

 private:
  void advance_interfaces();
  void follow_bindings();
  void set_own_addresses(const Member& member);
  void lend_addresses();
  void advance_host_stack();
  bool take_from_all(bool (Interface::*changed)());

  Context& context_;
  HcaPorts hca_ports_;
  std::list<NicPort> nic_ports_;
  NextHopGroups groups_;
  std::map<std::string, Vrf> vrfs_;
  std::optional<HostStack> host_stack_;
  std::list<Member> members_;
  std::list<Member> leaving_;
  std::array<Interface*, max_interfaces> by_id_{};
  std::vector<Observer*> observers_;
  InterfaceId next_id_ = 0;
  size_t next_to_advance_ = 0;  // an ID, or 0 between rounds
  unsigned first_worker_ = 0;
  bool draining_ = false;
  bool has_started_ = false;
  bool has_lost_lender_ = false;
};

}  // namespace ipoib
