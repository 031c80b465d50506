#include "control/routing/next_hop_groups.hpp"

#include <algorithm>

#include "datapath/detour_plan.hpp"

namespace ipoib {
namespace {

constexpr Duration dead_router_retry = 2s;

bool is_alive(const RouteHop& hop) {
  return hop.interface->is_up() && !hop.interface->next_hops().is_dead(*hop.router);
}

// Assigns `count` ECMP buckets to the candidates, in proportion to their weights.
std::vector<size_t> share_out(const std::vector<RouteHop>& routers,
                              const std::vector<size_t>& candidates, size_t count) {
  uint64_t total = 0;
  for (const size_t candidate : candidates) total += routers[candidate].weight;
  std::vector<size_t> places;
  uint64_t weight_so_far = 0;
  for (const size_t candidate : candidates) {
    weight_so_far += routers[candidate].weight;
    places.resize(weight_so_far * count / std::max<uint64_t>(total, 1), candidate);
  }
  return places;
}

}  // namespace

NextHopGroups::Group::Group(NextHopGroups& owner, std::vector<RouteHop> hops,
                            const RouteAttributes& attributes)
    : owner_(owner),
      hops_(std::move(hops)),
      attributes_(attributes),
      attributes_index_(owner.acquire(attributes)) {
  for (const RouteHop& hop : hops_) {
    owner_.by_interface_.at(hop.interface->id()).insert(this);
    const auto index = hop.router ? hop.interface->next_hops().pin(*hop.router) : std::nullopt;
    if (!index) continue;
    routers_.push_back(hop);
    neighbours_.push_back(*index);
  }
  if (routers_.empty()) {
    target_ = hops_[0].router ? FibEntry(FibEntry::Kind::unreachable)
                              : FibEntry(FibEntry::Kind::on_link, hops_[0].interface->id());
    return;
  }
  target_ = {FibEntry::Kind::neighbour, neighbours_[0]};
  const auto index = routers_.size() > 1 ? owner_.tables_.ecmp_groups.allocate() : std::nullopt;
  if (!index) return;
  target_ = {FibEntry::Kind::multipath, *index};
  owner_.multipath_.emplace(*index, this);
  rebalance();
}

NextHopGroups::Group::~Group() {
  Tables& tables = owner_.tables_;
  if (target_.kind() == FibEntry::Kind::multipath) {
    owner_.multipath_.erase(target_.index());
    tables.rcu.retire([&tables, index = target_.index()] { tables.ecmp_groups.release(index); });
  }
  for (const RouteHop& hop : routers_) hop.interface->next_hops().unpin(*hop.router);
  for (const RouteHop& hop : hops_) owner_.by_interface_.at(hop.interface->id()).erase(this);
  if (attributes_index_ != 0) owner_.release(attributes_);
  owner_.groups_.erase(key_of(hops_, attributes_));
}

// Without room for its attributes, a route can do without its source, but not without its MTU.
FibEntry NextHopGroups::Group::target() const {
  if (attributes_index_ == 0 && attributes_.mtu != 0) {
    return {FibEntry::Kind::detour, uint32_t(DetourReason::route_unknown)};
  }
  return target_.with_attributes(attributes_index_);
}

void NextHopGroups::Group::rebalance() const {
  auto& buckets = owner_.tables_.ecmp_groups[target_.index()].neighbours;
  std::vector<size_t> all;
  std::vector<size_t> alive;
  for (size_t i = 0; i < routers_.size(); ++i) {
    all.push_back(i);
    if (is_alive(routers_[i])) alive.push_back(i);
  }
  if (alive.empty()) alive = all;

  const std::vector<size_t> owners = share_out(routers_, all, buckets.size());
  const auto is_orphan = [&](size_t router) { return !std::ranges::binary_search(alive, router); };
  const std::vector<size_t> heirs =
      share_out(routers_, alive, std::ranges::count_if(owners, is_orphan));
  auto heir = heirs.begin();
  for (size_t i = 0; i < owners.size(); ++i) {
    buckets[i].store(neighbours_[is_orphan(owners[i]) ? *heir++ : owners[i]],
                     std::memory_order_release);
  }
}

bool NextHopGroups::Group::has_withdrawn_hops() const {
  return std::ranges::any_of(
      hops_, [this](const RouteHop& hop) { return owner_.withdrawn_.test(hop.interface->id()); });
}

std::shared_ptr<const NextHopGroups::Group> NextHopGroups::Group::without_withdrawn_hops() const {
  std::vector<RouteHop> rest = hops_;
  std::erase_if(
      rest, [this](const RouteHop& hop) { return owner_.withdrawn_.test(hop.interface->id()); });
  return rest.empty() ? nullptr : owner_.get(rest, attributes_);
}

NextHopGroups::Key NextHopGroups::key_of(const std::vector<RouteHop>& hops,
                                         const RouteAttributes& attributes) {
  Key key{{}, attributes};
  for (const RouteHop& hop : hops)
    key.first.emplace_back(hop.interface->id(), hop.router, hop.weight);
  return key;
}

uint32_t NextHopGroups::acquire(const RouteAttributes& attributes) {
  if (attributes == RouteAttributes{}) return 0;
  auto known = attributes_.find(attributes);
  if (known == attributes_.end()) {
    const std::optional<uint32_t> index = tables_.route_attributes.allocate();
    if (!index) return 0;
    tables_.route_attributes[*index] = attributes;
    known = attributes_.emplace(attributes, SharedAttributes{*index}).first;
  }
  ++known->second.groups;
  return known->second.index;
}

void NextHopGroups::release(const RouteAttributes& attributes) {
  SharedAttributes& shared = attributes_.at(attributes);
  if (--shared.groups != 0) return;
  tables_.rcu.retire(
      [&arena = tables_.route_attributes, index = shared.index] { arena.release(index); });
  attributes_.erase(attributes);
}

std::shared_ptr<const NextHopGroups::Group> NextHopGroups::get(const std::vector<RouteHop>& hops,
                                                               const RouteAttributes& attributes) {
  std::weak_ptr<const Group>& known = groups_[key_of(hops, attributes)];
  std::shared_ptr<const Group> group = known.lock();
  if (!group) known = group = std::make_shared<const Group>(*this, hops, attributes);
  return group;
}

void NextHopGroups::advance(Instant now) {
  reroute(slice);
  continue_walk(rebalancing_, [](const Group& group) { group.rebalance(); });
  if (now - retried_ >= dead_router_retry) {
    retried_ = now;
    retrying_.is_wanted = true;
  }
  // A dead ECMP router gets no traffic, so only this resolves it again.
  continue_walk(retrying_, [](const Group& group) {
    for (const RouteHop& hop : group.routers_) {
      if (!is_alive(hop)) hop.interface->resolve(*hop.router);
    }
  });
}

void NextHopGroups::rebalance() {
  rebalancing_.is_wanted = true;
  continue_walk(rebalancing_, [](const Group& group) { group.rebalance(); });
}

bool NextHopGroups::is_dead_ecmp_hop(const Interface& interface, const IpAddress& router) const {
  const NextHops& hops = interface.next_hops();
  if (!hops.is_pinned(router) || !hops.is_dead(router)) return false;
  const auto is_it = [&](const RouteHop& hop) {
    return hop.interface == &interface && hop.router == router;
  };
  return std::ranges::any_of(by_interface_.at(interface.id()), [&](const Group* group) {
    return group->routers_.size() > 1 && std::ranges::any_of(group->routers_, is_it);
  });
}

// One that is wanted again is finished first, so that the last groups get their turn.
void NextHopGroups::continue_walk(Walk& walk, void (*visit)(const Group&)) const {
  if (!walk.next && !std::exchange(walk.is_wanted, false)) return;
  auto next = multipath_.lower_bound(walk.next.value_or(0));
  for (size_t count = 0; count < slice && next != multipath_.end(); ++count, ++next) {
    visit(*next->second);
  }
  walk.next = next == multipath_.end() ? std::nullopt : std::optional(next->first);
}

void NextHopGroups::forget(const std::bitset<max_interfaces>& interfaces) {
  withdraw(interfaces);
  reroute(SIZE_MAX);
  withdrawn_ &= ~interfaces;
}

size_t NextHopGroups::next_withdrawn() const {
  size_t id = withdrawn_.none() ? max_interfaces : 0;
  while (id < max_interfaces && (!withdrawn_[id] || by_interface_.at(id).empty())) ++id;
  return id;
}

void NextHopGroups::reroute(size_t most) {
  for (size_t id = next_withdrawn(); id < max_interfaces && most > 0; id = next_withdrawn()) {
    for (auto& groups = by_interface_.at(id); !groups.empty() && most > 0; --most) {
      const Users& users = (*groups.begin())->users_;
      if (users.empty()) {
        groups.erase(groups.begin());
        continue;
      }
      const User user = users.front();  // a copy, as it leaves the list
      user.rib->reroute(user.prefix);
    }
  }
}

}  // namespace ipoib
