// What leaves a forwarder, in a form that two runs can be compared in.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "datapath/forwarder.hpp"
#include "device/buffers.hpp"

namespace ipoib::fast_path {

struct Outgoing {
  std::string next_hop;
  std::vector<uint8_t> bytes;

  bool operator==(const Outgoing&) const = default;
  friend void PrintTo(const Outgoing& packet, std::ostream* out) {
    *out << fmt::format(
        "{} bytes to {}: {:02x}", packet.bytes.size(), packet.next_hop,
        fmt::join(Bytes(packet.bytes).first(std::min<size_t>(packet.bytes.size(), 72)), ""));
  }
};

// In order, by where they went and their addresses.
using Flows = std::map<std::string, std::vector<Outgoing>>;

// Each forwarder draws its own for the ICMP errors that it makes.
inline void clear_identification(MutableBytes packet) {
  if (family_of(packet) != Family::ipv4) return;
  auto header = load<Ipv4Header>(packet.data());
  if (header.protocol != ip_protocol::icmp || header.type_of_service < 0xc0) return;
  header.identification = 0;
  header.checksum = 0;
  store(packet.data(), header);
}

inline void record_and_free(Flows& flows, std::string_view way, std::string next_hop,
                            rte_mbuf* packet) {
  std::vector<uint8_t> bytes;
  for (const rte_mbuf* part = packet; part != nullptr; part = part->next) {
    bytes.insert(bytes.end(), data_of(part), data_of(part) + part->data_len);
  }
  clear_identification(bytes);
  const std::string flow =
      fmt::format("{}, kind {}, {} > {}", way, packet->packet_type & kind_protocol_mask,
                  source_of(bytes), destination_of(bytes));
  flows[flow].push_back({std::move(next_hop), std::move(bytes)});
  rte_pktmbuf_free(packet);
}

class RecordingQueue final : public Queue {
 public:
  explicit RecordingQueue(Flows& flows) : flows_(flows) {}

  void receive(PacketBurst& burst) noexcept override { burst.count = 0; }
  PacketMask send(PacketBurst& burst) noexcept override {
    still_plain += std::popcount(burst.plain());
    for (size_t i = 0; i < burst.count; ++i) {
      record_and_free(flows_, fmt::format("exit {}", exit_of(burst, i)),
                      fmt::format("{:x}", burst.hops[i].mac_word()), burst.mbuf(i));
    }
    return burst.all();
  }

  // The slow path works on mbufs, so these took the fast one.
  size_t still_plain = 0;

 private:
  Flows& flows_;
};

}  // namespace ipoib::fast_path
