#pragma once

#include <map>
#include <optional>

#include "infiniband/soft/subnet.hpp"

namespace ipoib::hca::soft {

struct MadPacket {
  Lid slid{};
  Lid dlid{};
  Pkey pkey;
  uint8_t sl = 0;
  bool has_grh = false;
  Gid sgid;
  Mad bytes{};
};

// The MADs in flight between QP1s, and the faults that are injected into them.
class MadNetwork : Pinned {
 public:
  explicit MadNetwork(Subnet& subnet) : subnet_(subnet) {}

  void set_faults(const MadFaults& faults) { faults_ = faults; }
  void set_tamperer(std::function<void(Mad&)> tamperer) { tamperer_ = std::move(tamperer); }

  void send(MadPacket packet) {
    if (tamperer_) tamperer_(packet.bytes);
    if (subnet_.dice.chance(faults_.loss_percent)) return;
    launch(packet);
    if (subnet_.dice.chance(faults_.duplicate_percent)) launch(packet);
  }

  std::optional<MadPacket> next_arrival() {
    if (in_flight_.empty() || in_flight_.begin()->first > subnet_.now()) return std::nullopt;
    return in_flight_.extract(in_flight_.begin()).mapped();
  }

 private:
  static constexpr size_t most_in_flight = 65'536;

  void launch(const MadPacket& packet) {
    if (in_flight_.size() == most_in_flight) return;
    Duration delay = faults_.least_delay;
    const Duration spread = faults_.most_delay - delay;
    if (spread > 0s) delay += Duration(subnet_.dice.next() % uint64_t(spread.count()));
    in_flight_.emplace(subnet_.now() + delay, packet);
  }

  Subnet& subnet_;
  MadFaults faults_;
  std::function<void(Mad&)> tamperer_;
  std::multimap<Instant, MadPacket> in_flight_;
};

}  // namespace ipoib::hca::soft
