#include "bench/cost/ethernet_side.hpp"

#include "base/error.hpp"
#include "bench/cost/frame_source.h"
#include "port/ethernet/ethdev.hpp"
#include "wire/arp.hpp"
#include "wire/nd.hpp"

namespace ipoib::bench::cost {
namespace {

constexpr size_t generation_byte = 3;  // of a router's MAC

MacAddress first_mac(uint32_t router) { return {{2, 0, 0, 0, 1, uint8_t(router)}}; }

}  // namespace

// One worker's pair of queues. Only that worker changes it.
struct alignas(64) EthernetSide::Lane {
  static uint16_t on_receive(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf** packets,
                             uint16_t /*received*/, uint16_t room, void* self) {
    Lane& lane = *static_cast<Lane*>(self);
    if (lane.remaining == 0) return 0;
    const uint16_t count =
        generate_frames(&lane.source, lane.pool, packets, std::min<uint64_t>(room, lane.remaining));
    lane.remaining -= count;
    lane.generated.add(count);
    return count;
  }

  // The driver then frees them.
  static uint16_t on_send(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf** packets, uint16_t count,
                          void* self) {
    Lane& lane = *static_cast<Lane*>(self);
    const Burst frames(packets, count);
    const uint32_t transit = count - std::ranges::count(frames, lane.control_pool, &rte_mbuf::pool);
    lane.delivered.add(transit);
    if (transit < lane.until_sample) [[likely]] {
      lane.until_sample -= transit;
      return count;
    }
    for (const rte_mbuf* frame : frames) {
      if (frame->pool != lane.control_pool && --lane.until_sample == 0) lane.keep(frame);
    }
    return count;
  }

  void keep(const rte_mbuf* frame) {
    until_sample = one_in;
    if (sampled == most_samples) return;
    uint8_t* copy = &samples[sampled * source.stored_bytes];
    const void* bytes = rte_pktmbuf_read(frame, 0, source.stored_bytes, copy);
    if (bytes != nullptr) std::memmove(copy, bytes, source.stored_bytes);
    sample_lengths[sampled++] = frame->pkt_len;
  }

  void attach(uint16_t to_port, uint16_t to_queue) {
    port = to_port;
    queue = to_queue;
    receiving = rte_eth_add_rx_callback(port, queue, on_receive, this);
    sending = rte_eth_add_tx_callback(port, queue, on_send, this);
  }

  void detach() const {
    rte_eth_remove_rx_callback(port, queue, receiving);
    rte_eth_remove_tx_callback(port, queue, sending);
  }

  uint16_t port = 0;
  uint16_t queue = 0;
  const rte_eth_rxtx_callback* receiving = nullptr;
  const rte_eth_rxtx_callback* sending = nullptr;

  frame_source source{};
  rte_mempool* pool = nullptr;
  uint64_t remaining = 0;
  Counter generated;
  std::vector<uint8_t> frames;

  const rte_mempool* control_pool = nullptr;  // ARP and ND come from it
  Counter delivered;
  uint32_t one_in = UINT32_MAX;
  uint32_t until_sample = UINT32_MAX;
  size_t sampled = 0;
  std::vector<uint8_t> samples;
  std::array<uint32_t, most_samples> sample_lengths{};
};

EthernetSide::EthernetSide(Gateway& gateway, const Workload& workload)
    : gateway_(gateway), workload_(workload) {
  EthernetWire& wire = gateway.engine().topology().wires().front();
  gateway_mac_ = wire.port().mac();
  const Pools& pools = gateway.engine().core().pools;
  const auto pool = std::ranges::find_if(pools.all(), [&](rte_mempool* candidate) {
    return rte_pktmbuf_data_room_size(candidate) >=
           RTE_PKTMBUF_HEADROOM + wire.port().buffer_bytes_needed();
  });
  const uint16_t port = find_ethdev(Workload::ethernet_device).value();
  const size_t workers = gateway.crew().size();
  for (size_t worker = 0; worker < workers; ++worker) {
    Lane& lane = *lanes_.emplace_back(std::make_unique<Lane>());
    lane.source.stored_bytes = sizeof(EthernetHeader) + workload.written_bytes();
    lane.source.frame_bytes = sizeof(EthernetHeader) + workload.shape().size;
    lane.pool = *pool;
    lane.control_pool = pools.reserve();
    lane.samples.resize(most_samples * lane.source.stored_bytes);
  }
  for (uint32_t router = 0; router < workload.routers(); ++router) {
    macs_.push_back(first_mac(router));
    announce(router, /*as_request=*/true);
  }
  gateway.crew().run_on_all([&](Worker& worker) {
    const size_t queue = (worker.index() + workers - wire.settings().first_worker) % workers;
    lanes_[worker.index()]->attach(port, queue);
  });
}

EthernetSide::~EthernetSide() {
  gateway_.crew().run_on_all([this](Worker& worker) { lanes_[worker.index()]->detach(); });
}

// A request makes it a neighbour, and an answer keeps it one.
void EthernetSide::announce(uint32_t router, bool as_request) {
  const IpAddress own = workload_.router_address(router);
  const IpAddress gateway = workload_.ethernet_address().address;
  NeighbourMessage message{.is_arp = own.is_v4()};
  if (message.is_arp) {
    using enum ArpPacket::Operation;
    message.length = ArpPacket{as_request ? request : reply, macs_[router], own, {}, gateway}.write(
        message.bytes);
  } else {
    using enum NdPacket::Type;
    message.length = NdPacket{.type = as_request ? solicitation : advertisement,
                              .source = own,
                              .destination = gateway,
                              .target = as_request ? gateway : own,
                              .link_address = macs_[router],
                              .solicited = !as_request,
                              .overrides = !as_request}
                         .write(message.bytes);
  }
  gateway_.interface(Workload::ethernet_name).on_neighbour_message(message);
}

void EthernetSide::announce_routers() {
  for (uint32_t router = 0; router < macs_.size(); ++router) announce(router, /*as_request=*/false);
}

void EthernetSide::change_mac(uint32_t router) {
  ++macs_[router].bytes[generation_byte];
  announce(router, /*as_request=*/false);
}

void EthernetSide::play(std::span<const Label> labels, bool in_a_loop) {
  std::vector<std::vector<Label>> shares(lanes_.size());
  for (const Label label : labels) shares[label.flow % shares.size()].push_back(label);
  std::vector<std::vector<uint8_t>> frames;
  frames.reserve(shares.size());
  for (const std::vector<Label>& share : shares) {
    frames.push_back(workload_.frames(Direction::ethernet_to_ib, share, gateway_mac_));
  }
  gateway_.crew().run_on_all([&](Worker& worker) {
    Lane& lane = *lanes_[worker.index()];
    lane.frames.swap(frames[worker.index()]);
    lane.source.frames = lane.frames.data();
    lane.source.count = shares[worker.index()].size();
    lane.source.next = 0;
    lane.remaining = in_a_loop && lane.source.count != 0 ? UINT64_MAX : lane.source.count;
  });
}

uint64_t EthernetSide::generated() const {
  uint64_t total = 0;
  for (const auto& lane : lanes_) total += lane->generated.value();
  return total;
}

uint64_t EthernetSide::delivered() const {
  uint64_t total = 0;
  for (const auto& lane : lanes_) total += lane->delivered.value();
  return total;
}

void EthernetSide::sample(uint32_t one_in) {
  gateway_.crew().run_on_all([&](Worker& worker) {
    Lane& lane = *lanes_[worker.index()];
    lane.until_sample = lane.one_in = one_in;
    lane.sampled = 0;
  });
}

std::vector<Label> EthernetSide::check_samples() {
  std::vector<Label> labels;
  for (const auto& lane : lanes_) {
    for (size_t i = 0; i < lane->sampled; ++i) {
      const size_t stride = lane->source.stored_bytes;
      const Bytes frame = Bytes(lane->samples).subspan(i * stride, stride);
      auto header = load<EthernetHeader>(frame.data());
      const Label label = workload_.check(Direction::ib_to_ethernet, frame.subspan(sizeof header),
                                          lane->sample_lengths[i] - sizeof header);
      const uint32_t router = workload_.router_of(workload_.flows()[label.flow].route);
      header.destination.bytes[generation_byte] = 0;
      if (header.destination != first_mac(router) || header.source != gateway_mac_ ||
          header.ether_type != uint16_t(ether_type_of(workload_.family()))) {
        throw Error("a frame for {} left for {} from {}, with EtherType {:#06x}", first_mac(router),
                    header.destination, header.source, uint16_t{header.ether_type});
      }
      labels.push_back(label);
    }
  }
  return labels;
}

}  // namespace ipoib::bench::cost
