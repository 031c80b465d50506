#pragma once

#include <vector>

#include "device/buffers.hpp"
#include "device/host_port.hpp"
#include "ethernet/ethdev.hpp"
#include "host/virtio_queue.hpp"

namespace ipoib {

// A port of DPDK's virtio-user driver, with TSO, GRO and checksum offload on every queue.
class VirtioDevice : Pinned {
 public:
  // `back_end` is the devargs that name vhost-net, or a vhost-user socket. Throws Error.
  VirtioDevice(std::string_view back_end, const HostSettings& settings);
  ~VirtioDevice();

  // The most mbufs that one queue can hold.
  static unsigned buffers_needed(const HostSettings& settings);
  // These four are as in HostPort.
  void start(std::span<const QueueContext> workers);
  unsigned queue_count() const { return queue_count_; }
  MbufQueue& queue(unsigned index) { return *queues_[index]; }
  void set_mac(const MacAddress& mac) { framer_.set_mac(mac); }

 private:
  int configure(bool has_interrupts);

  HostSettings settings_;
  HostFramer framer_{settings_};
  uint16_t queue_count_;
  uint16_t descriptors_;
  std::vector<Pool> header_pools_;  // they outlive the device, which frees into them
  Ethdev device_;
  RxInterrupt::Port interrupts_{.id = device_.id(), .has_interrupts = true, .has_interrupted{true}};
  std::vector<std::unique_ptr<VirtioQueue>> queues_;
};

}  // namespace ipoib
