#include "control/topology.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace ipoib {
namespace {

using Member = Topology::Member;
using config::InfinibandInterface;

// With more interfaces than this, each host interface gets one small queue.
constexpr size_t most_full_host_interfaces = 8;

static_assert(config::max_interfaces <= max_interfaces, "every file must find enough IDs");

const InfinibandInterface* infiniband(const Member& member) {
  return std::get_if<InfinibandInterface>(&member.settings);
}
const config::EthernetInterface* ethernet(const Member& member) {
  return std::get_if<config::EthernetInterface>(&member.settings);
}

bool same_device(const auto& a, const auto& b) {
  return a.device == b.device && a.members == b.members;
}

// One partition of a port, or one VLAN of a device.
bool same_link(const Member& a, const Member& b) {
  if (infiniband(a) != nullptr && infiniband(b) != nullptr) {
    return infiniband(a)->pkey == infiniband(b)->pkey &&
           std::ranges::find_first_of(a.ports, b.ports, same_port) != a.ports.end();
  }
  return ethernet(a) != nullptr && ethernet(b) != nullptr &&
         same_device(*ethernet(a), *ethernet(b)) && ethernet(a)->vlan == ethernet(b)->vlan;
}

// Whether a running interface can be changed into the wanted one.
bool can_become(const Member& running, const Member& wanted) {
  const config::Interface& a = running.common();
  const config::Interface& b = wanted.common();
  return a.name == b.name && a.vrf == b.vrf && a.host == b.host && same_link(running, wanted) &&
         std::ranges::equal(running.ports, wanted.ports, same_port) &&
         (infiniband(running) == nullptr || infiniband(running)->mode == infiniband(wanted)->mode);
}

// Whether a running Ethernet interface's port cannot carry the wanted one as it is.
bool must_restart(const Member& running, const config::EthernetInterface& wanted) {
  const EthernetSettings& nic = running.ethernet->nic().settings();
  // A port's buffers are sized when it starts.
  return same_device(nic, wanted) &&
         (nic.mtu < wanted.mtu || nic.share != wanted.share ||
          (running.shared && running.shared->interface().is_outdated()));
}

// Whatever the routes say, since anyone with `ip route` can make those cross.
bool may_forward(const Member& from, const Member& to) {
  if (from.common().vrf != to.common().vrf) return false;
  return infiniband(from) == nullptr || infiniband(to) == nullptr ||
         from.ipoib->pkey() == to.ipoib->pkey() ||
         std::ranges::count(infiniband(from)->forward_to, to.common().name) != 0;
}

uint16_t port_mtu(const config::Config& config, const config::EthernetInterface& settings) {
  uint16_t mtu = 0;
  for (const config::EthernetInterface& other : config.ethernet) {
    if (same_device(other, settings)) mtu = std::max(mtu, other.mtu);
  }
  return mtu;
}

// What the interfaces on a port ask of it together. Throws Error if they disagree.
config::QueueSettings queues_of(const hca::Identity& port, const std::list<Member>& members) {
  config::QueueSettings all;
  const Member* decider = nullptr;
  for (const Member& member : members) {
    if (std::ranges::none_of(member.ports, [&](const auto& own) { return same_port(own, port); }))
      continue;
    const config::QueueSettings& own = infiniband(member)->queues;
    all.inline_size = std::max(all.inline_size, own.inline_size);
    if (own.kind == config::Queues::automatic) continue;
    if (decider != nullptr && own.kind != all.kind) {
      throw Error("{} and {} share a port, but differ in queues: give both the same",
                  decider->common().name, member.common().name);
    }
    decider = &member;
    all.kind = own.kind;
  }
  return all;
}

// The embedded fabric has no neighbour in the kernel.
std::vector<kernel::KernelIpoib::EngineLink> engine_links_of(const std::list<Member>& members) {
  std::vector<kernel::KernelIpoib::EngineLink> links;
  for (const Member& member : members) {
    if (member.ipoib == nullptr || config::is_embedded_device(member.ports[0].device)) continue;
    links.push_back({member.ifindex(), member.ports[0].port_guid, member.ipoib->pkey()});
  }
  return links;
}

HostPath host_path_of(config::HostPath path, bool many) {
  if (path == config::HostPath::automatic) return many ? HostPath::tap : HostPath::automatic;
  return path == config::HostPath::tap ? HostPath::tap : HostPath::virtio_user;
}

}  // namespace

const config::Interface& Member::common() const {
  return std::visit([](const auto& either) -> const config::Interface& { return either; },
                    settings);
}

int Member::ifindex() const {
  if (shared) return shared->interface().ifindex();
  return host ? host->ifindex() : 0;
}

Topology::~Topology() {
  remove_if([](const Member&) { return true; });
}

const Member* Topology::find(std::string_view name) const {
  const auto found =
      std::ranges::find(members_, name, [](const Member& member) { return member.common().name; });
  return found == members_.end() ? nullptr : &*found;
}

void Topology::await_absent_adapters(const config::Config& config) {
  for (const InfinibandInterface& settings : config.infiniband) {
    hca_ports_.await_if_absent(settings);
  }
}

// What is new comes first and what is unwanted goes last, so a failure disturbs as little as it
// can.
void Topology::apply(const config::Config& config, const std::function<void()>& before_creating) {
  std::list<Member> wanted = plan(config);
  PortQueues queues;
  for (const Member& member : wanted) {
    for (const hca::Identity& port : member.ports) queues[port.port_guid] = queues_of(port, wanted);
  }
  remove_in_the_way_of(wanted);

  std::set<std::string> names;
  for (const Member& member : wanted) names.insert(member.common().name);
  const auto is_unwanted = [&](const Member& member) {
    return !names.contains(member.common().name);
  };
  // There are not always IDs for the old and the new together.
  if (wanted.size() + std::ranges::count_if(members_, is_unwanted) > max_interfaces) {
    remove_if(is_unwanted);
  }
  before_creating();

  std::list<Member> kept;
  for (auto next = wanted.begin(); next != wanted.end();) {
    const auto member = next++;
    if (find(member->common().name) != nullptr) kept.splice(kept.end(), wanted, member);
  }
  create(wanted, config, queues);
  // Before the host has our addresses, for which a kernel IPoIB interface would answer ARP.
  if (host_stack_) host_stack_->kernel_ipoib().set_engine_links(engine_links_of(members_));
  for (Member& member : members_) {
    const auto changed =
        std::ranges::find_if(kept, [&](const Member& other) { return can_become(member, other); });
    update(member, changed != kept.end() ? changed->settings : Settings(member.settings));
  }
  file_routes_.install(*this, config.routes, names);
  remove_if(is_unwanted);
  remove_unused_ports();
  remove_unused_vrfs();
  isolate();
  if (host_stack_) host_stack_->kernel_ipoib().recheck();
}

std::list<Member> Topology::plan(const config::Config& config) {
  drivers_.require_support(config);
  std::list<Member> wanted;
  for (const InfinibandInterface& settings : config.infiniband) {
    drivers_.infiniband.adapters.prepare(settings);
    // A port that has vanished for now must not make a reload fail.
    const Member* running = find(settings.name);
    const bool is_known = running != nullptr && infiniband(*running) != nullptr &&
                          infiniband(*running)->selector == settings.selector &&
                          infiniband(*running)->backup == settings.backup;
    Member member{settings, is_known ? running->ports : hca_ports_.find(settings)};
    for (const Member& other : wanted) {
      if (!same_link(member, other)) continue;
      throw partition_given_twice(other.common().name, settings.name, settings.pkey);
    }
    wanted.push_back(std::move(member));
  }
  for (const config::EthernetInterface& settings : config.ethernet) wanted.push_back({settings});
  return wanted;
}

void Topology::remove_in_the_way_of(const std::list<Member>& wanted) {
  const auto blocks = [](const Member& running, const Member& other) {
    if (running.ethernet != nullptr && ethernet(other) != nullptr) {
      if (must_restart(running, *ethernet(other))) return true;
    }
    return !can_become(running, other) &&
           (running.common().name == other.common().name || same_link(running, other));
  };
  remove_if([&](const Member& running) {
    return std::ranges::any_of(wanted, [&](const Member& other) { return blocks(running, other); });
  });
  remove_unused_ports();
}

void Topology::create(std::list<Member>& missing, const config::Config& config,
                      const PortQueues& queues) {
  const size_t hca_ports_before = hca_ports_.all().size();
  const size_t nic_ports_before = nic_ports_.size();
  std::vector<BufferNeed> needs;
  // DPDK has few ports to give, and each virtio-user port has a kernel thread.
  const bool many = config.infiniband.size() + config.ethernet.size() > most_full_host_interfaces;
  assign_ids(missing);
  for (Member& member : missing) {
    HostSettings host{.name = member.common().name,
                      .interface = member.id,
                      .workers = unsigned(context_.workers().size()),
                      .path = host_path_of(config.engine.host_path, many),
                      .small = many};
    if (const InfinibandInterface* settings = infiniband(member)) {
      for (HcaPort* port : hca_ports_for(member)) {
        if (settings->mode == config::Mode::connected) port->want_connections();
      }
      host.mac = host_mac_of(member.ports[0].port_guid);
    } else {
      host.mac = nic_port_for(*ethernet(member), port_mtu(config, *ethernet(member))).port().mac();
    }
    if (!member.common().host) continue;
    if (!host_stack_) host_stack_.emplace(context_.loop(), context_.now(), groups_, vrf(""));
    if (ethernet(member) != nullptr && ethernet(member)->share) continue;
    host.first_worker = next_first_worker();
    member.host = std::make_unique<HostInterface>(context_.workers(), context_.pools(),
                                                  host_stack_->links(), drivers_, host);
    needs.push_back(member.host->buffer_need());
  }
  for (auto port = std::next(hca_ports_.all().begin(), hca_ports_before);
       port != hca_ports_.all().end(); ++port) {
    needs.push_back(port->buffer_need());
  }
  for (auto nic = std::next(nic_ports_.begin(), nic_ports_before); nic != nic_ports_.end(); ++nic) {
    needs.push_back(nic->buffer_need());
  }
  context_.pools().expect(needs);
  context_.workers().run_on_all([this](Worker& worker) {
    worker.forwarder().set_pool(context_.pools().general(worker.index()));
  });
  for (NicPort& nic : nic_ports_) nic.start();
  for (HcaPort& port : hca_ports_.all()) {
    const auto wanted = queues.find(port.identity().port_guid);
    if (wanted != queues.end()) port.want_queues(wanted->second);
    port.start();
  }

  while (!missing.empty()) {
    make_interface(missing.front());
    members_.splice(members_.end(), missing, missing.begin());
    Member& member = members_.back();
    if (member.host) host_stack_->attach(*member.host, *member.interface, vrf(member.common().vrf));
    if (member.shared) host_stack_->attach(*member.shared);
  }
  isolate();
}

void Topology::make_interface(Member& member) {
  const Interface::Placement placement{member.id, &vrf(member.common().vrf).domain()};
  if (const InfinibandInterface* settings = infiniband(member)) {
    member.ipoib =
        std::make_unique<IpoibInterface>(context_, *settings, hca_ports_for(member), placement);
  } else if (ethernet(member)->share) {
    auto interface = std::make_unique<SharedInterface>(
        context_, *ethernet(member), nic_port_for(*ethernet(member)), placement, vrf(""));
    member.shared = std::make_unique<SharedLink>(host_stack_->links(), *interface);
    member.ethernet = std::move(interface);
  } else {
    member.ethernet = std::make_unique<EthernetInterface>(
        context_, *ethernet(member), nic_port_for(*ethernet(member)), placement);
  }
  member.interface =
      member.ipoib ? static_cast<Interface*>(member.ipoib.get()) : member.ethernet.get();
  by_id_[member.id] = member.interface;
}

void Topology::update(Member& member, const Settings& settings) {
  member.settings = settings;
  if (member.shared) return member.shared->set_addresses(member.common().addresses);
  if (member.ipoib != nullptr) {
    member.ipoib->set_mtu(infiniband(member)->mtu);
    member.ipoib->set_automatic_pkey(infiniband(member)->has_automatic_pkey());
  }
  if (member.ethernet != nullptr) member.ethernet->set_mtu(ethernet(member)->mtu);

  std::vector<IpPrefix> addresses = member.common().addresses;
  if (member.host) return member.host->set_addresses(addresses);
  Interface& interface = *member.interface;
  if (!interface.link_local().is_unspecified()) addresses.push_back({interface.link_local(), 64});
  for (const IpPrefix& old : std::set(interface.addresses())) {
    if (std::ranges::count(addresses, old) == 0) interface.remove_address(old);
  }
  for (const IpPrefix& address : addresses) interface.add_address(address);
}

void Topology::remove_if(const std::function<bool(const Member&)>& is_unwanted) {
  std::bitset<max_interfaces> going;
  for (const Member& member : members_) {
    if (!is_unwanted(member)) continue;
    going[member.id] = true;
    for (Observer* observer : observers_) observer->before_removing(*member.interface);
    // Before any route goes, which would let a shorter prefix claim its packets.
    if (member.shared) host_stack_->detach(*member.shared);
  }
  if (going.none()) return;
  // Linux lets a route of one VRF lead to an interface of another.
  for (auto& [name, each] : vrfs_) each.forget(going, groups_);
  std::erase_if(members_, [&](const Member& member) {
    if (!going[member.id]) return false;
    if (member.host) host_stack_->detach(*member.host);
    by_id_[member.id] = nullptr;
    return true;
  });
  isolate();
  lend_addresses();
}

void Topology::remove_unused_ports() {
  const auto is_unused = [this](const auto& is_user) {
    return std::ranges::none_of(members_, is_user);
  };
  hca_ports_.close_if([&](const HcaPort& port) {
    return is_unused([&](const Member& m) {
      return m.ipoib != nullptr && std::ranges::count(m.ipoib->ports(), &port) != 0;
    });
  });
  nic_ports_.remove_if([&](NicPort& nic) {
    const auto is_user = [&](const Member& m) {
      return m.ethernet != nullptr && &m.ethernet->nic() == &nic;
    };
    if (!is_unused(is_user)) return false;
    // The totals must keep what the device lost.
    for (size_t i = 0; i < drop_reason_count; ++i) {
      context_.drops().count(Drop(i), nic.lost(Drop(i)));
    }
    return true;
  });
}

void Topology::remove_unused_vrfs() {
  std::erase_if(vrfs_, [this](const auto& entry) {
    const auto is_in_it = [&](const Member& member) { return member.common().vrf == entry.first; };
    if (entry.first.empty() || std::ranges::any_of(members_, is_in_it)) return false;
    if (host_stack_) host_stack_->forget(entry.second);
    return true;
  });
}

// After an interface has found its adapter, or moved to another partition.
void Topology::follow_bindings() {
  bool any = false;
  for (Member& member : members_) {
    if (member.ipoib == nullptr || !member.ipoib->take_binding_changed()) continue;
    std::ranges::transform(member.ipoib->ports(), member.ports.begin(), &HcaPort::identity);
    if (!member.host) update(member, Settings(member.settings));
    any = true;
  }
  if (any) isolate();
}

void Topology::isolate() {
  for (const Member& from : members_) {
    auto isolated = std::bitset<max_interfaces>().set();  // from whoever gets a free ID, too
    for (const Member& to : members_) isolated[to.id] = !may_forward(from, to);
    from.interface->set_isolated(isolated);
  }
}

void Topology::lend_addresses() {
  std::map<std::pair<std::string, Family>, IpAddress> lent;
  for (const Member& member : members_) {
    for (const Family family : {Family::ipv4, Family::ipv6}) {
      const auto address = member.interface->preferred_address(family);
      if (address) lent.emplace(std::pair(member.common().vrf, family), *address);
    }
  }
  for (const Member& member : members_) {
    const auto source = [&](Family family) {
      return lent.try_emplace({member.common().vrf, family}, IpAddress::any(family)).first->second;
    };
    member.interface->set_borrowed_sources(source(Family::ipv4), source(Family::ipv6));
  }
}

// In rotation, so that traces and applications seldom see an ID change hands. apply() has left
// enough free for one turn to do.
void Topology::assign_ids(std::list<Member>& missing) {
  for (Member& member : missing) {
    while (by_id_[next_id_] != nullptr) ++next_id_;
    member.id = next_id_++;
  }
}

Vrf& Topology::vrf(const std::string& name) {
  return vrfs_.try_emplace(name, context_.tables(), name).first->second;
}

std::vector<HcaPort*> Topology::hca_ports_for(const Member& member) {
  std::vector<HcaPort*> ports;
  ports.reserve(member.ports.size());
  for (const hca::Identity& identity : member.ports) ports.push_back(&hca_ports_.open(identity));
  return ports;
}

NicPort& Topology::nic_port_for(const config::EthernetInterface& settings, uint16_t mtu) {
  for (NicPort& nic : nic_ports_) {
    if (same_device(nic.settings(), settings)) return nic;
  }
  return nic_ports_.emplace_back(context_.workers(), context_.pools(), drivers_,
                                 EthernetSettings{.device = settings.device,
                                                  .members = settings.members,
                                                  .mtu = mtu,
                                                  .workers = unsigned(context_.workers().size()),
                                                  .first_worker = next_first_worker(),
                                                  .share = settings.share});
}

bool Topology::take_from_all(bool (Interface::*changed)()) {
  bool any = false;
  for (const Member& member : members_) any |= (member.interface->*changed)();
  return any;
}

void Topology::advance_host_stack() {
  if (!host_stack_) return;
  host_stack_->kernel_ipoib().set_engine_links(engine_links_of(members_));
  host_stack_->advance(draining_);
}

void Topology::advance() {
  hca_ports_.advance();
  for (NicPort& nic : nic_ports_) nic.advance(context_.now());
  if (take_from_all(&Interface::take_addresses_changed)) lend_addresses();
  for (const Member& member : members_) member.interface->advance();
  follow_bindings();
  advance_host_stack();
  groups_.advance(context_.now());
  if (take_from_all(&Interface::take_routers_changed)) groups_.rebalance();
}

}  // namespace ipoib
