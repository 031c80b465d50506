#pragma once

#include <rte_ethdev.h>

#include <mutex>
#include <optional>
#include <string>

#include "device/queue.hpp"

namespace ipoib {

// DPDK's lists of devices and ports are not thread-safe, and ports are reopened in the background.
// Hold this to probe, reset or remove one.
std::unique_lock<std::recursive_mutex> lock_ethdevs();

// Throws Error if an EAL option forbids it.
void require_probe_allowed(const std::string& devargs);

// The port of a PCI address, devargs or a port's own name, if it has been probed.
std::optional<uint16_t> find_ethdev(const std::string& device);

// Throws, probing nothing, what opening and starting a device is sure to. `is_ours`: a port of ours
// has it, and would give it up. Returns the kernel interface that a probed port would take, or 0.
unsigned check_ethdev(const std::string& device, uint16_t mtu, bool is_ours);
// Throws Error if the device has been probed, and says that it cannot carry so much.
void check_ethdev_mtu(const std::string& device, uint16_t mtu);

// Owns a DPDK port. The destructor removes a port that it probed, and only stops any other.
class Ethdev : Pinned {
 public:
  struct Plan {
    uint16_t mtu = RTE_ETHER_MTU;  // what the driver is told
    uint32_t longest_frame = 0;    // buffers are chained if this does not fit one
    uint16_t receive_descriptors = 0;
    uint16_t send_descriptors = 0;
    // Allows MBUF_FAST_FREE: each frame must then be one unshared mbuf of its queue's pool.
    bool may_free_fast = false;
    bool filters_vlans = false;
    bool has_interrupts = false;  // for receive queues
  };

  // Probes the device if need be. Throws Error.
  explicit Ethdev(const std::string& device) : Ethdev(device, device) {}
  Ethdev(const std::string& device, const std::string& devargs);
  // Takes over a port that the caller has just made.
  Ethdev(uint16_t id, std::string name);
  ~Ethdev();

  bool was_probed_here() const { return ours_; }
  // Even if it was not.
  void remove_at_end() { ours_ = true; }
  // Those with which its device was probed.
  std::string devargs() const;
  // Whether it takes the traffic of the kernel interface info().if_index.
  bool takes_netdev() const;
  // Whether it is an SR-IOV VF, whose PF drops the VLANs that it has not asked for.
  bool is_virtual_function() const;
  // For a bond's member, which the bond configures and starts.
  void enable_removal_event(uint16_t mtu);

  // Starts a pair of queues for each context. Returns the most segments that a frame may have.
  uint16_t start(const Plan& plan, std::span<const QueueContext> owners);
  // The longest frame that it can receive, as it was started.
  uint32_t frame_room() const { return frame_room_; }
  // While it runs. Returns whether the driver took it.
  bool try_mtu(uint16_t mtu);

  uint16_t id() const { return id_; }
  const std::string& name() const { return name_; }
  bool frees_fast() const { return frees_fast_; }
  rte_eth_dev_info info() const;
  // The fastest that its link can be, or 0 if it does not say or that is under 10 Gb/s.
  uint32_t top_megabits() const;
  // Throws "cannot <action> <name>" if a call of DPDK's failed.
  void check(int result, std::string_view action) const;

 private:
  void claim();
  void set_mtu(uint16_t mtu);

  std::string name_;
  uint16_t id_ = 0;
  rte_device* device_ = nullptr;
  bool ours_ = true;
  bool frees_fast_ = false;
  uint32_t frame_room_ = 0;
  uint64_t owner_ = 0;
};

}  // namespace ipoib
