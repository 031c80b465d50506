#include "control/gateways.hpp"

#include <algorithm>

namespace ipoib {
namespace {

constexpr Duration dead_router_retry = 2s;

bool is_alive(const RouteHop& hop) {
  return hop.interface->is_up() && !hop.interface->next_hops().is_dead(*hop.router);
}

// Each candidate as often as its weight says, spread evenly over `count` places.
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

Gateways::Set::Set(Gateways& owner, std::vector<RouteHop> hops)
    : owner_(owner), hops_(std::move(hops)) {
  for (const RouteHop& hop : hops_) {
    const auto index = hop.router ? hop.interface->next_hops().pin(*hop.router) : std::nullopt;
    if (!index) continue;
    routers_.push_back(hop);
    neighbours_.push_back(*index);
  }
  if (routers_.empty()) {
    target_ = hops_[0].router ? Target(Target::Kind::unreachable)
                              : Target(Target::Kind::on_link, hops_[0].interface->id());
    return;
  }
  target_ = {Target::Kind::neighbour, neighbours_[0]};
  const auto group =
      routers_.size() > 1 ? owner_.core_.tables.path_groups.allocate() : std::nullopt;
  if (!group) return;
  target_ = {Target::Kind::multipath, *group};
  owner_.multipath_.emplace(*group, this);
  deal();
}

Gateways::Set::~Set() {
  Tables& tables = owner_.core_.tables;
  if (target_.kind() == Target::Kind::multipath) {
    owner_.multipath_.erase(target_.index());
    tables.epochs.retire([&tables, group = target_.index()] { tables.path_groups.release(group); });
  }
  for (const RouteHop& hop : routers_) hop.interface->next_hops().unpin(*hop.router);
  owner_.sets_.erase(key_of(hops_));
}

void Gateways::Set::deal() const {
  auto& buckets = owner_.core_.tables.path_groups[target_.index()].neighbours;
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
    buckets[i].store(neighbours_[is_orphan(owners[i]) ? *heir++ : owners[i]]);
  }
}

Gateways::Key Gateways::key_of(const std::vector<RouteHop>& hops) {
  Key key;
  for (const RouteHop& hop : hops) key.emplace_back(hop.interface->id(), hop.router, hop.weight);
  return key;
}

std::shared_ptr<const Gateways::Set> Gateways::get(const std::vector<RouteHop>& hops) {
  std::weak_ptr<const Set>& known = sets_[key_of(hops)];
  std::shared_ptr<const Set> set = known.lock();
  if (!set) known = set = std::make_shared<const Set>(*this, hops);
  return set;
}

// No traffic goes to a router that is being skipped, so nothing else would find it again.
void Gateways::advance() {
  if (core_.now - retried_ >= dead_router_retry) {
    retried_ = core_.now;
    for (const auto& [group, set] : multipath_) {
      for (const RouteHop& hop : set->routers_) {
        if (!is_alive(hop)) hop.interface->resolve(*hop.router);
      }
    }
  }
  if (!std::exchange(core_.routers_changed, false)) return;
  for (const auto& [group, set] : multipath_) set->deal();
}

}  // namespace ipoib
