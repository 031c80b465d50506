#pragma once

#include <algorithm>

#include "datapath/tables.hpp"

namespace ipoib {

// One worker's copy of what it knows of each interface.
class InterfaceViews {
 public:
  const InterfaceView& operator[](size_t interface) const noexcept { return views_[interface]; }

  void set(InterfaceId interface, const InterfaceView& view) noexcept {
    if (std::exchange(views_[interface], view).routes == view.routes) return;
    for (size_t i = 0; i < max_interfaces; ++i) {
      const auto* first = std::ranges::find(views_, views_[i].routes, &InterfaceView::routes);
      tables_[i] = first - views_.data();
    }
  }

  // A table's number is that of the first interface that uses it.
  uint8_t table_of(InterfaceId interface) const noexcept { return tables_[interface]; }
  // Null for that of the interfaces that are down.
  const RoutingDomain* table(uint8_t number) const noexcept { return views_[number].routes; }

  // Of packets whose `outs` are set.
  PacketMask without_isolated(const PacketBurst& burst, PacketMask chosen) const noexcept {
    const auto is_isolated = [&](size_t i) { return views_[burst.ins[i]].isolated[burst.outs[i]]; };
    if (are_alike(burst.ins, chosen) && are_alike(burst.outs, chosen))
      return is_isolated(0) ? 0 : chosen;
    for (const size_t i : Indices{chosen}) {
      if (is_isolated(i)) [[unlikely]]
        chosen ^= only_packet(i);
    }
    return chosen;
  }

 private:
  std::array<uint8_t, max_interfaces> tables_{};
  std::array<InterfaceView, max_interfaces> views_;
};

}  // namespace ipoib
