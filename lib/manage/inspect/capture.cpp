#include "manage/inspect/capture.hpp"

#include <pcap/dlt.h>

#include <nlohmann/json.hpp>

#include "manage/api/inspection.hpp"

namespace ipoib::inspect {
namespace {

using api::CaptureRecord;

// Link type 242 starts with 40 bytes where a GRH would be. Most packets have none, so they are 0.
struct IpoibPcapHeader {
  std::array<uint8_t, 40> pseudo_header;
  Be16 type;
  Be16 reserved;
};

constexpr size_t bytes_in_one_write = size_t{256} << 10;
constexpr unsigned writes_in_one_step = 16;

LinkType link_to_capture(const Topology& topology, const std::string& interface) {
  if (!interface.empty()) return member_named(topology, interface).interface->link_type();
  const bool has_infiniband = std::ranges::any_of(
      topology.members(), [](const Topology::Member& member) { return member.ipoib != nullptr; });
  return has_infiniband ? LinkType::infiniband : LinkType::ethernet;
}

}  // namespace

Capture::Capture(const Topology& topology, size_t workers, api::Call& call,
                 const std::string& interface, Arguments& rest)
    : link_(link_to_capture(topology, interface)),
      snaplen_(rest.number("--snaplen", 64, api::largest_snaplen).value_or(api::largest_snaplen)),
      selection_(topology, interface, link_, rest.text()),
      stream_(call.open_stream()),
      shares_(workers) {}

api::Json Capture::description() const {
  return {{"link_type", link_ == LinkType::infiniband ? DLT_IPOIB : DLT_LINUX_SLL},
          {"snaplen", snaplen_}};
}

void Capture::see(size_t worker, InterfaceId interface, Tap::Direction direction,
                  const rte_mbuf* packet) noexcept {
  if (!selection_.has(interface, direction, packet)) return;
  const bool is_ipoib = link_ == LinkType::infiniband;
  const uint32_t header_size = is_ipoib ? sizeof(IpoibPcapHeader) : sizeof(CookedHeader);
  CaptureRecord record{.length = header_size + packet->pkt_len};
  record.captured = std::min(record.length, snaplen_);
  Share& share = shares_[worker];
  const MutableBytes room = share.ring.back(sizeof record + record.captured);
  if (room.empty()) return share.missed.add();

  record.nanoseconds = std::chrono::system_clock::now().time_since_epoch() / 1ns;
  store(room.data(), record);
  const CookedHeader cooked = CookedHeader::of(packet, link_, direction);
  is_ipoib ? store(&room[sizeof record], IpoibPcapHeader{{}, cooked.protocol, 0})
           : store(&room[sizeof record], cooked);
  copy_start(packet, room.subspan(sizeof record + header_size));
  share.ring.push();
}

bool Capture::advance(const Topology& topology) {
  selection_.follow(topology);
  for (unsigned i = 0; i < writes_in_one_step; ++i) {
    if (unsent_.empty()) gather();
    if (unsent_.empty() || !stream_->write(unsent_)) break;
    unsent_.clear();
  }
  return stream_->is_open();
}

// Merges the workers' rings by time.
void Capture::gather() {
  const auto add = [this](Bytes bytes) {
    unsent_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  uint64_t missed = 0;
  for (const Share& share : shares_) missed += share.missed.value();
  if (std::exchange(reported_missed_, missed) != missed)
    add(bytes_of(CaptureRecord{.missed = missed}));

  const auto time_of_next = [](Share& share) {
    return read_at<CaptureRecord>(share.ring.front())
        .value_or(CaptureRecord{INT64_MAX})
        .nanoseconds;
  };
  while (unsent_.size() < bytes_in_one_write) {
    RecordRing& ring = std::ranges::min_element(shares_, {}, time_of_next)->ring;
    const Bytes record = ring.front();
    if (record.empty()) break;
    add(record);
    ring.pop();
  }
}

}  // namespace ipoib::inspect
