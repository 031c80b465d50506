#include <fcntl.h>
#include <net/if.h>

#include <algorithm>

#include "base/error.hpp"
#include "port/buffers.hpp"
#include "port/ethernet/ethdev.hpp"
#include "port/ethernet/framer.hpp"
#include "port/ethernet/owners.hpp"
#include "port/host/host_frames.hpp"
#include "port/host/host_sender.hpp"
#include "port/host/paths.hpp"

namespace ipoib {
namespace {

constexpr const char* vhost_net = "/dev/vhost-net";
constexpr unsigned most_queue_pairs = 8;  // the driver's limit
constexpr unsigned ports_left_for_ethernet = 8;
constexpr uint16_t longest_host_packet = 65535;
constexpr unsigned most_buffers_per_descriptor = 7;  // a longer chain takes a descriptor each

// It offers the kernel no offloads, so packets come finished.
class VirtioUserQueue final : public Queue {
 public:
  VirtioUserQueue(uint16_t port, uint16_t index, uint16_t most_segments,
                  const HostSettings& settings, QueueContext context, const Framer& framer)
      : port_(port),
        index_(index),
        most_segments_(most_segments),
        interface_(settings.interface),
        mac_(settings.mac),
        context_(context),
        framer_(framer),
        sender_(port, index) {}

  unsigned receive(rte_mbuf** packets) noexcept override {
    sender_.send_kept();
    const unsigned count = rte_eth_rx_burst(port_, index_, packets, burst_size);
    return count == 0 ? 0 : strip_host_frames({packets, count}, interface_, *context_.drops);
  }

  unsigned send(InterfaceId /*interface*/, Burst packets,
                const NextHop* /*hops*/) noexcept override {
    std::array<NextHop, burst_size> hops;
    std::ranges::transform(packets, hops.begin(), [&](const rte_mbuf* packet) {
      return NextHop::ethernet(host_destination(packet, mac_), longest_host_packet);
    });
    const unsigned count =
        framer_.prepend(interface_, packets, hops.data(), context_, most_segments_);
    return sender_.send(packets.first(count), *context_.drops);
  }

 private:
  uint16_t port_;
  uint16_t index_;
  uint16_t most_segments_;
  InterfaceId interface_;
  MacAddress mac_;
  QueueContext context_;
  const Framer& framer_;
  HostSender sender_;
};

class VirtioUserPort final : public HostPort {
 public:
  explicit VirtioUserPort(const HostSettings& settings)
      : settings_(settings),
        queue_count_(settings.small ? 1 : std::clamp(settings.workers, 1U, most_queue_pairs)),
        descriptors_(settings.small ? 128 : 512),
        device_(fmt::format("{},path={},iface={},queues={},queue_size={},mac={}",
                            unique_name("virtio_user_ipoib"), vhost_net, settings.name,
                            queue_count_, descriptors_, settings.mac)),
        ifindex_(if_nametoindex(settings.name.c_str())),
        framer_(engine_mac, longest_host_packet) {
    if (ifindex_ == 0)
      throw Error("virtio-user did not create {}: use the TAP path", settings.name);
    framer_.add_interface(settings.interface, std::nullopt);
  }

  unsigned buffers_needed() const override {
    const unsigned chain = settings_.mtu / smallest_host_buffer + 1;
    return descriptors_ * (1 + std::min(chain, most_buffers_per_descriptor)) + burst_size;
  }
  uint16_t buffer_bytes_needed() const override { return smallest_host_buffer; }

  void start(std::span<const QueueContext> workers) override {
    const auto owners = queue_owners(workers, settings_.first_worker, queue_count_);
    // The driver cannot be told of a large MTU, and need not be. Left alone, it would keep sent
    // buffers until its ring was nearly full of them.
    const uint16_t segments =
        device_.start({.longest_frame = longest_host_packet,
                       .receive_descriptors = descriptors_,
                       .send_descriptors = descriptors_,
                       .send_free_threshold = uint16_t(descriptors_ - burst_size)},
                      owners);
    for (const QueueContext& owner : owners) {
      queues_.push_back(std::make_unique<VirtioUserQueue>(device_.id(), queues_.size(), segments,
                                                          settings_, owner, framer_));
    }
  }

  unsigned queue_count() const override { return queue_count_; }
  Queue& queue(unsigned index) override { return *queues_[index]; }
  unsigned ifindex() const override { return ifindex_; }
  HostPath kind() const override { return HostPath::virtio_user; }

 private:
  HostSettings settings_;
  unsigned queue_count_;
  uint16_t descriptors_;
  Ethdev device_;
  unsigned ifindex_;
  Framer framer_;
  std::vector<std::unique_ptr<VirtioUserQueue>> queues_;
};

}  // namespace

std::string virtio_user_obstacle(const HostSettings& settings) {
  if (!FileDescriptor(open(vhost_net, O_RDWR | O_CLOEXEC))) {
    return fmt::format("cannot open {} ({}); load the vhost_net module", vhost_net, error_text());
  }
  if (rte_eth_dev_count_total() + ports_left_for_ethernet >= RTE_MAX_ETHPORTS) {
    return "DPDK has no port to spare; have fewer host interfaces";
  }
  if (settings.name.find_first_of(",=[]") != std::string::npos) {
    return "devargs cannot hold its name; rename it";
  }
  return {};
}

std::unique_ptr<HostPort> make_virtio_user_port(const HostSettings& settings) {
  return std::make_unique<VirtioUserPort>(settings);
}

}  // namespace ipoib
