#pragma once

#include <atomic>
#include <optional>

#include "datapath/arena.hpp"
#include "net/macs.hpp"

namespace ipoib::net {

// From the LID and QPN of a datagram to its sender's MAC. The control thread writes, and bursts
// read. An entry is one word, so neither sees half of a change.
class SourceTable {
 public:
  // Interfaces behind one LID.
  static constexpr size_t ways = 8;
  // An entry has the QPN above the MAC's last five bytes.
  static constexpr unsigned qpn_shift = 40;

  // By LID. Nearly every port has one interface, which is here.
  const std::atomic<uint64_t>* first_entries() const noexcept { return entries_.data(); }
  static constexpr uint64_t mac_word_of(uint64_t entry) noexcept {
    return peer_mac_prefix | (entry << 24 >> 16);
  }

  // A peer may send from more QPs than it advertises, so any other QP counts as the first's.
  std::optional<MacAddress> find(Origin origin) const noexcept {
    std::optional<MacAddress> first;
    for (size_t way = 0; way < ways; ++way) {
      const uint64_t entry = at(origin.lid, way).load(std::memory_order_relaxed);
      if (entry == 0) continue;
      if (Qpn(entry >> qpn_shift) == origin.qpn) return mac_in(mac_word_of(entry));
      if (!first) first = mac_in(mac_word_of(entry));
    }
    return first;
  }

  void set(Origin origin, const MacAddress& mac) noexcept {
    const uint64_t fresh = uint64_t(origin.qpn) << qpn_shift | word_of(mac) >> 8;
    bool placed = false;
    for (size_t way = 0; way < ways; ++way) {
      std::atomic<uint64_t>& slot = at(origin.lid, way);
      const uint64_t entry = slot.load();
      const bool is_outdated =
          entry != 0 && (Qpn(entry >> qpn_shift) == origin.qpn || holds(entry, mac));
      if (!placed && (entry == 0 || is_outdated || way == ways - 1)) {
        if (entry != fresh) slot.store(fresh);
        placed = true;
      } else if (is_outdated) {
        slot.store(0);
      }
    }
  }
  void erase(Lid lid, const MacAddress& mac) noexcept {
    for (size_t way = 0; way < ways; ++way) {
      if (holds(at(lid, way).load(), mac)) at(lid, way).store(0);
    }
  }

 private:
  static constexpr size_t lids = 0x10000;

  static bool holds(uint64_t entry, const MacAddress& mac) noexcept {
    return entry != 0 && mac_word_of(entry) == word_of(mac);
  }
  std::atomic<uint64_t>& at(Lid lid, size_t way) const noexcept {
    return entries_[way * lids + size_t(lid)];
  }

  SparseArray<std::atomic<uint64_t>> entries_{ways * lids};
};

}  // namespace ipoib::net
