#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "port/queue.hpp"

namespace ipoib {

struct EthernetSettings {
  // A PCI address, DPDK devargs, the name of a DPDK port that exists, or a kernel interface.
  std::string device;
  std::vector<std::string> members;  // in place of `device`, they make an LACP bond
  uint16_t mtu = 1500;
  unsigned workers = 1;
  unsigned first_worker = 0;
  bool share = false;  // the kernel keeps `device`, and decides its MTU
};

struct EthernetLink {
  bool up = false;
  uint32_t megabits = 0;  // 0 if unknown
};

// Frames that the device lost, unseen by any worker.
struct DeviceLosses {
  uint64_t missed = 0;  // the receive ring was full
  uint64_t no_buffer = 0;
  uint64_t receive_errors = 0;
};

class EthernetDevice;
class Framer;
class SharedNic;

// One Ethernet device, which carries an interface for each VLAN. All of it but the queues belongs
// to the control core. Destroy it after the workers stop and before their pools go.
class EthernetPort : Pinned {
 public:
  // Finds or creates the device. Throws Error.
  explicit EthernetPort(const EthernetSettings& settings);
  ~EthernetPort();

  // The most mbufs that one queue can hold.
  unsigned buffers_needed() const;
  // The least that a buffer must hold after its headroom.
  uint16_t buffer_bytes_needed() const;

  // Takes the context of every worker. Throws Error.
  void start(std::span<const QueueContext> workers);

  // Known before start(), and at most the number of workers.
  unsigned queue_count() const;
  // After start(). It belongs to worker (first_worker + index) % workers.
  Queue& queue(unsigned index) { return *queues_[index]; }

  // Safe while workers run. Throws Error if the VLAN is taken or invalid.
  void add_interface(InterfaceId interface, std::optional<uint16_t> vlan = std::nullopt);
  void remove_interface(InterfaceId interface);

  // After start(). Replaces the groups to receive; a device may deliver others too.
  void set_multicast(std::span<const MacAddress> groups);
  // For good: a proxy must hear groups that it has not joined.
  void hear_all_groups();

  MacAddress mac() const;
  // A bond is up once LACP lets a member carry traffic.
  EthernetLink link() const;
  bool link_up() const { return link().up; }
  int numa_node() const;  // or SOCKET_ID_ANY
  std::string driver() const;
  DeviceLosses losses();
  // Null unless the settings say `share`.
  SharedNic* shared_nic() const;

 private:
  EthernetSettings settings_;
  std::unique_ptr<EthernetDevice> device_;
  std::unique_ptr<Framer> framer_;
  std::vector<std::unique_ptr<Queue>> queues_;
};

}  // namespace ipoib
