#include "control/topology.hpp"

#include <algorithm>
#include <bitset>
#include <set>

namespace ipoib {
namespace {

static_assert(config::max_interfaces <= max_interfaces, "every file must find enough IDs");

// Whatever the routes say, since anyone with `ip route` can make those cross.
bool may_forward(const Member& from, const Member& to) {
  if (from.common().vrf != to.common().vrf) return false;
  return !from.ipoib || !to.ipoib || from.ipoib->pkey() == to.ipoib->pkey() ||
         std::ranges::count(from.on_infiniband()->forward_to, to.name()) != 0;
}

// The embedded fabric has no neighbour in the kernel.
std::vector<kernel::EngineLink> engine_links_of(const std::list<Member>& members) {
  std::vector<kernel::EngineLink> links;
  for (const Member& member : members) {
    if (member.ipoib == nullptr || config::is_embedded_device(member.ports[0].device)) continue;
    links.push_back({member.host ? member.host->ifindex() : 0, member.ports[0].port_guid,
                     member.ipoib->pkey()});
  }
  return links;
}

}  // namespace

Topology::~Topology() {
  while (!members_.empty()) withdraw(members_.front());
  // Far quicker than taking the interfaces out of each route.
  vrfs_.clear();
  forget_leaving();
  while (!leaving_.empty()) erase_first_leaving();
}

const Member* Topology::find(std::string_view name) const {
  const auto found = std::ranges::find(members_, name, &Member::name);
  return found == members_.end() ? nullptr : &*found;
}

Vrf& Topology::vrf(const std::string& name) {
  return vrfs_.try_emplace(name, context_.tables(), name).first->second;
}

void Topology::start_host_stack(bool takes_over) {
  if (!host_stack_) {
    host_stack_.emplace(context_.loop(), context_.now(), context_.tables(), groups_,
                        context_.drops(), takes_over);
  }
}

void Topology::add(const Member& wanted) {
  // In rotation, so that traces and applications seldom see an ID change hands.
  while (by_id_[next_id_] != nullptr) ++next_id_;
  Member member{wanted.settings, wanted.ports, next_id_++};
  const Interface::Placement placement{member.id, &vrf(member.common().vrf).domain()};
  if (const auto* settings = member.on_infiniband()) {
    std::vector<HcaPort*> ports;
    ports.reserve(member.ports.size());
    for (const hca::Identity& identity : member.ports) ports.push_back(&hca_ports_.open(identity));
    member.ipoib = std::make_unique<IpoibInterface>(context_, *settings, ports, placement);
  } else if (const auto& ethernet = *member.on_ethernet(); ethernet.share) {
    auto shared = std::make_unique<SharedInterface>(context_, ethernet, *nic_port_for(ethernet),
                                                    placement, vrf(""));
    member.shared = shared.get();
    member.ethernet = std::move(shared);
  } else {
    member.ethernet =
        std::make_unique<EthernetInterface>(context_, ethernet, *nic_port_for(ethernet), placement);
  }
  member.interface =
      member.ipoib ? static_cast<Interface*>(member.ipoib.get()) : member.ethernet.get();
  by_id_[member.id] = member.interface;
  members_.push_back(std::move(member));
}

void Topology::update(Member& member, const Member::Settings& settings) {
  member.settings = settings;
  if (member.ipoib != nullptr) {
    member.ipoib->set_mtu(member.on_infiniband()->mtu);
    member.ipoib->set_automatic_pkey(member.on_infiniband()->has_automatic_pkey());
  } else if (member.shared == nullptr) {
    member.ethernet->set_mtu(member.on_ethernet()->mtu);
  }
  set_own_addresses(member);
}

// With a host interface, they come from the kernel.
void Topology::set_own_addresses(const Member& member) {
  if (member.common().host) return;
  std::vector<IpPrefix> addresses = member.common().addresses;
  Interface& interface = *member.interface;
  if (!interface.link_local().is_unspecified()) addresses.push_back({interface.link_local(), 64});
  for (const IpPrefix& old : std::set(interface.addresses())) {
    if (std::ranges::count(addresses, old) == 0) interface.remove_address(old);
  }
  for (const IpPrefix& address : addresses) interface.add_address(address);
}

void Topology::isolate(const Member& from) {
  auto isolated = std::bitset<max_interfaces>().set();  // from whoever gets a free ID, too
  for (const Member& to : members_) isolated[to.id] = !may_forward(from, to);
  from.interface->set_isolated(isolated);
}

void Topology::withdraw(Member& member) {
  for (Observer* observer : observers_) observer->before_removing(*member.interface);
  // Before any route goes, which would let a shorter prefix claim its packets.
  if (member.shared != nullptr && host_stack_) host_stack_->detach(*member.shared);
  if (member.host && host_stack_) host_stack_->detach(*member.host);
  if (member.host) member.host->detach();
  groups_.withdraw(std::bitset<max_interfaces>().set(member.id));
  leaving_.splice(leaving_.end(), members_, std::ranges::find(members_, member.id, &Member::id));
}

void Topology::forget_leaving() {
  std::bitset<max_interfaces> going;
  for (const Member& member : leaving_) going[member.id] = true;
  groups_.forget(going);
}

void Topology::erase_first_leaving() {
  by_id_[leaving_.front().id] = nullptr;
  leaving_.pop_front();
  has_lost_lender_ = true;
}

bool Topology::is_in_use(const NicPort& nic) const {
  return std::ranges::any_of(members_, [&](const Member& member) {
    return member.ethernet != nullptr && &member.ethernet->nic() == &nic;
  });
}

void Topology::close_unused_hca_ports() {
  hca_ports_.close_if([this](const HcaPort& port) {
    return std::ranges::none_of(members_, [&](const Member& member) {
      return member.ipoib != nullptr && std::ranges::count(member.ipoib->ports(), &port) != 0;
    });
  });
}

// After an interface has found its adapter, or moved to another partition.
void Topology::follow_bindings() {
  bool any = false;
  for (Member& member : members_) {
    if (member.ipoib == nullptr || !member.ipoib->take_binding_changed()) continue;
    std::ranges::transform(member.ipoib->ports(), member.ports.begin(), &HcaPort::identity);
    set_own_addresses(member);
    any = true;
  }
  if (!any) return;
  for (const Member& member : members_) isolate(member);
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

bool Topology::take_from_all(bool (Interface::*changed)()) {
  bool any = false;
  for (const Member& member : members_) any |= (member.interface->*changed)();
  return any;
}

void Topology::advance_host_stack() {
  if (!host_stack_) return;
  host_stack_->set_engine_links(engine_links_of(members_));
  host_stack_->advance(draining_);
}

// One cause may change them all, as a trunk's carrier does, and each then waits for the workers to
// hear of it. So a round may take several steps.
void Topology::advance_interfaces() {
  constexpr uint64_t most_posts = 32;
  Workers& workers = context_.workers();
  const uint64_t before = workers.posts();
  for (; next_to_advance_ < by_id_.size(); ++next_to_advance_) {
    if (by_id_[next_to_advance_] == nullptr) continue;
    if (workers.posts() - before >= most_posts) return workers.bell().ring();
    by_id_[next_to_advance_]->advance();
  }
  next_to_advance_ = 0;
}

void Topology::advance() {
  // Packets wait in the devices until the kernel's routes are in, or they would be misrouted.
  if (!has_started_) {
    advance_host_stack();
    has_started_ = !host_stack_ || host_stack_->is_settled();
    if (!has_started_) return;
  }
  hca_ports_.advance();
  // Only between rounds, since every interface must have seen its last change.
  if (next_to_advance_ == 0) {
    for (NicPort& nic : nic_ports_) nic.advance(context_.now());
  }
  const bool have_addresses_changed = take_from_all(&Interface::take_addresses_changed);
  if (std::exchange(has_lost_lender_, false) || have_addresses_changed) lend_addresses();
  advance_interfaces();
  follow_bindings();
  advance_host_stack();
  groups_.advance(context_.now());
  if (take_from_all(&Interface::take_routers_changed)) groups_.rebalance();
}

}  // namespace ipoib
