#include "linux/nexthop_store.hpp"

#include <algorithm>

namespace ipoib::kernel {

std::optional<Nexthop> NexthopStore::set(uint32_t id, const Nexthop& nexthop) {
  const Nexthop* known = find(id);
  std::optional<Nexthop> before = known != nullptr ? std::optional(*known) : std::nullopt;
  erase(id);
  objects_.set(id, nexthop);
  by_link_.emplace(nexthop.hop.hop.ifindex, id);
  for (const Nexthop::Member& member : nexthop.members) by_member_.emplace(member.id, id);
  return before;
}

void NexthopStore::erase(uint32_t id) {
  const Nexthop* known = find(id);
  if (known == nullptr) return;
  by_link_.erase({known->hop.hop.ifindex, id});
  for (const Nexthop::Member& member : known->members) by_member_.erase({member.id, id});
  objects_.erase(id);
}

NexthopStore::Ids NexthopStore::ids_of(const Index& index, uint32_t key) {
  Ids ids;
  for (auto at = index.lower_bound({key, 0}); at != index.end() && at->first == key; ++at) {
    ids.push_back(at->second);
  }
  return ids;
}

bool NexthopStore::expand(uint32_t id, Route& route) const {
  const auto take = [&](const Nexthop* nexthop, uint32_t weight) {
    if (nexthop == nullptr) return false;
    if (nexthop->blackhole) route.type = Route::Type::blackhole;
    const Hop& hop = nexthop->hop.hop;
    if (nexthop->hop.is_dead) return true;
    route.hops.push_back({hop.ifindex, hop.gateway, weight});
    if (route.extra == Route::Extra::none) route.extra = nexthop->hop.extra;
    return true;
  };
  const Nexthop* object = find(id);
  if (object == nullptr || object->members.empty()) return take(object, 1);
  return std::ranges::all_of(object->members, [&](const Nexthop::Member& member) {
    return take(find(member.id), member.weight);
  });
}

}  // namespace ipoib::kernel
