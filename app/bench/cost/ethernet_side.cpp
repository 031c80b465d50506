#include "bench/cost/ethernet_side.hpp"

#include "base/error.hpp"
#include "ethernet/ethdev.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib::bench::cost {
namespace {

constexpr size_t generation_byte = 3;  // of a router's MAC

MacAddress first_mac(uint32_t router) { return {{2, 0, 0, 0, 1, uint8_t(router)}}; }

// Leaves out ARP, ND and the like, and all fragments but the first.
bool is_transit(Bytes frame) {
  const bool is_tagged = load<EthernetHeader>(frame.data()).ether_type == uint16_t(EtherType::vlan);
  const Bytes packet = frame.subspan(sizeof(EthernetHeader) + (is_tagged ? sizeof(Be32) : 0));
  const std::optional<Transport> transport =
      family_of(packet) ? find_transport(packet) : std::nullopt;
  return transport && !transport->is_later_fragment &&
         (transport->protocol == ip_protocol::udp || transport->protocol == ip_protocol::tcp);
}

}  // namespace

// One worker's pair of queues. Only that worker changes it.
struct alignas(64) EthernetSide::WorkerQueue {
  void see(Bytes frame) {
    if (!is_transit(frame)) return;
    delivered.add();
    if (--until_sample != 0) return;
    until_sample = one_in;
    if (sampled == most_samples) return;
    std::copy_n(frame.begin(), std::min(frame.size(), sample_bytes),
                &samples[sampled * sample_bytes]);
    sample_lengths[sampled++] = frame.size();
  }

  ModelQueue* queue = nullptr;  // null if the port has too few
  Frames frames;
  uint64_t remaining = 0;
  Counter generated;

  Counter delivered;
  uint32_t one_in = UINT32_MAX;
  uint32_t until_sample = UINT32_MAX;
  size_t sampled = 0;
  size_t sample_bytes = 0;
  std::vector<uint8_t> samples;
  std::array<uint32_t, most_samples> sample_lengths{};
};

EthernetSide::EthernetSide(Gateway& gateway, const Workload& workload)
    : gateway_(gateway), workload_(workload) {
  NicPort& nic = gateway.engine().topology().nic_ports().front();
  gateway_mac_ = nic.port().mac();
  const uint16_t port = find_ethdev(Workload::ethernet_device).value();
  const size_t workers = gateway.workers().size();
  for (size_t worker = 0; worker < workers; ++worker) {
    WorkerQueue& share = *queues_.emplace_back(std::make_unique<WorkerQueue>());
    share.queue = model_queue(port, (worker + workers - nic.settings().first_worker) % workers);
    share.sample_bytes = sizeof(EthernetHeader) + sizeof(Be32) + workload.written_bytes();
    share.samples.resize(most_samples * share.sample_bytes);
    if (share.queue != nullptr) receivers_.push_back(worker);
  }
  for (uint32_t router = 0; router < workload.routers(); ++router) {
    macs_.push_back(first_mac(router));
    announce(router, /*as_request=*/true);
  }
}

EthernetSide::~EthernetSide() = default;

uint32_t EthernetSide::step(size_t worker, uint32_t count) {
  WorkerQueue& share = *queues_[worker];
  if (share.queue == nullptr) return 0;
  share.queue->drain([&](Bytes frame) { share.see(frame); });
  count = share.queue->deliver(share.frames, std::min<uint64_t>(count, share.remaining));
  share.remaining -= count;
  share.generated.add(count);
  return count;
}

void EthernetSide::announce(uint32_t router, bool as_request) {
  for (const Family family : workload_.families()) announce(family, router, as_request);
}

// An ARP or ND request creates the gateway's neighbour entry, and a reply refreshes it.
void EthernetSide::announce(Family family, uint32_t router, bool as_request) {
  const uint32_t link = workload_.link_of(router);
  const IpAddress own = workload_.router_address(family, router);
  const IpAddress gateway = Workload::ethernet_address(family, link).address;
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
  gateway_.interface(Workload::ethernet_name(link)).on_neighbour_message(message);
}

void EthernetSide::announce_routers() {
  for (uint32_t router = 0; router < macs_.size(); ++router) announce(router, /*as_request=*/false);
}

void EthernetSide::change_mac(uint32_t router) {
  ++macs_[router].bytes[generation_byte];
  announce(router, /*as_request=*/false);
}

void EthernetSide::play(std::span<const Label> labels, bool in_a_loop) {
  std::vector<Frames> shares(queues_.size(), {.cold = workload_.shape().cold});
  std::vector<LabelIndex> indices(queues_.size());
  for (const Label label : labels) {
    const size_t worker = receivers_[label.flow % receivers_.size()];
    const uint32_t router = workload_.router_of(workload_.flows()[label.flow].route);
    shares[worker].order.push_back(indices[worker].index_of(label, [&] {
      workload_.add_frame(shares[worker], Direction::ethernet_to_ib, label, gateway_mac_,
                          workload_.vlan_of(workload_.link_of(router)));
    }));
  }
  gateway_.workers().run_on_all([&](Worker& worker) {
    WorkerQueue& share = *queues_[worker.index()];
    std::swap(share.frames, shares[worker.index()]);
    share.remaining = in_a_loop ? UINT64_MAX : share.frames.order.size();
  });
}

uint64_t EthernetSide::generated() const {
  uint64_t total = 0;
  for (const auto& share : queues_) total += share->generated.value();
  return total;
}

uint64_t EthernetSide::delivered() const {
  uint64_t total = 0;
  for (const auto& share : queues_) total += share->delivered.value();
  return total;
}

void EthernetSide::sample(uint32_t one_in) {
  gateway_.workers().run_on_all([&](Worker& worker) {
    WorkerQueue& share = *queues_[worker.index()];
    share.until_sample = share.one_in = one_in;
    share.sampled = 0;
  });
}

std::vector<Label> EthernetSide::check_samples() {
  std::vector<Label> labels;
  for (const auto& share : queues_) {
    for (size_t i = 0; i < share->sampled; ++i) {
      labels.push_back(
          check(Bytes(share->samples).subspan(i * share->sample_bytes, share->sample_bytes),
                share->sample_lengths[i]));
    }
  }
  return labels;
}

Label EthernetSide::check(Bytes frame, size_t length) const {
  auto header = load<EthernetHeader>(frame.data());
  size_t size = sizeof header;
  std::optional<uint16_t> vlan;
  if (header.ether_type == uint16_t(EtherType::vlan)) {
    vlan = load<Be16>(&frame[size]);
    header.ether_type = load<Be16>(&frame[size + sizeof(Be16)]);
    size += sizeof(Be32);
  }
  const Label label =
      workload_.check(Direction::ib_to_ethernet, frame.subspan(size), length - size);
  const Workload::Flow& flow = workload_.flows()[label.flow];
  MacAddress to = header.destination;
  to.bytes[generation_byte] = 0;
  const uint32_t router = to.bytes.back();
  const bool is_for_its_hop =
      workload_.shape().multicast
          ? header.destination == MacAddress::of_group(workload_.remote_of(flow))
          : to == first_mac(router) && workload_.may_leave_by(router, flow.route) &&
                vlan == workload_.vlan_of(workload_.link_of(router));
  if (!is_for_its_hop || header.source != gateway_mac_ ||
      header.ether_type != uint16_t(ether_type_of(flow.family))) {
    throw Error("a frame for {} left for {} from {} on VLAN {}, with EtherType {:#06x}",
                workload_.remote_of(flow), header.destination, header.source, vlan.value_or(0),
                uint16_t{header.ether_type});
  }
  return label;
}

}  // namespace ipoib::bench::cost
