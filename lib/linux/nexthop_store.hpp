#pragma once

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "linux/marked_map.hpp"
#include "linux/messages.hpp"

namespace ipoib::kernel {

// A copy of the kernel's nexthop objects, which can be found by their link or their members.
class NexthopStore {
 public:
  using Ids = std::vector<uint32_t>;

  // Returns the object's previous value.
  std::optional<Nexthop> set(uint32_t id, const Nexthop& nexthop);
  // Does not touch the groups that have it.
  void erase(uint32_t id);
  void unmark() { objects_.unmark(); }
  Ids unmarked() const { return objects_.unmarked(); }

  const Nexthop* find(uint32_t id) const { return objects_.find(id); }
  Ids on_link(int ifindex) const { return ids_of(by_link_, ifindex); }
  Ids groups_with(uint32_t member) const { return ids_of(by_member_, member); }
  // Adds the object's live hops to the route. False if it, or a member, is unknown.
  bool expand(uint32_t id, Route& route) const;

 private:
  using Index = std::set<std::pair<uint32_t, uint32_t>>;

  static Ids ids_of(const Index& index, uint32_t key);

  MarkedMap<uint32_t, Nexthop> objects_;
  Index by_link_;
  Index by_member_;
};

}  // namespace ipoib::kernel
