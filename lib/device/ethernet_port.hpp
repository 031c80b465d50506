#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/frames.hpp"
#include "device/queue.hpp"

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
  uint32_t megabits = 0;    // 0 if unknown
  std::string problem;      // why it is down, if for more than a lack of carrier
  bool has_failed = false;  // so the device must be reopened
  bool is_half_duplex = false;

  bool operator==(const EthernetLink&) const = default;
};

// How far EthernetPort::raise_mtu() has got.
struct RaisedMtu {
  uint16_t carried = 0;  // by the port now
  uint16_t refused = 0;  // the latest request, if it cannot be met
  std::string reason;    // for that
};

// Frames that the device lost, unseen by any worker.
struct DeviceLosses {
  uint64_t missed = 0;  // the receive ring was full
  uint64_t no_buffer = 0;
  uint64_t receive_errors = 0;
};

class SharedNic;

// One Ethernet device, which carries an interface for each VLAN. Making and destroying it are slow,
// as are start() and set_mtu(): they wait for RTNL or the adapter, and any thread may do them. The
// rest but the queues belongs to the control core, and never waits for RTNL. Destroy it after the
// workers stop and before their pools go.
class EthernetPort : Pinned {
 public:
  virtual ~EthernetPort() = default;

  // The most mbufs that one queue can hold.
  virtual unsigned buffers_needed() const = 0;
  // The most of those that it keeps after sending them, until it sends more.
  virtual unsigned sent_buffers_kept() const = 0;
  // The least that a buffer must hold after its headroom.
  virtual uint16_t buffer_bytes_needed() const = 0;

  // Takes the context of every worker. Throws Error.
  virtual void start(std::span<const QueueContext> workers) = 0;

  // After start(). Whether set_mtu() can do it with the buffers that the port has.
  virtual bool can_carry(uint16_t mtu) const = 0;
  // While the port runs. It also restores what others have changed on a kernel interface. A device
  // whose driver raises the MTU only when stopped reports a failure, and has it once reopened.
  // Throws Error.
  virtual void set_mtu(uint16_t mtu) = 0;
  // Asks for more than set_mtu() gave, until the next call. It never waits.
  virtual void raise_mtu(uint16_t mtu) = 0;
  virtual RaisedMtu raised_mtu() const = 0;
  // A kernel interface then stays as it is at the end, for the next process to adopt.
  virtual void leave_in_place() = 0;

  // Empty while the device works. Otherwise why it must be reopened, or has not been yet.
  virtual std::string failure() = 0;
  // After a failure, once no worker uses the queues. It never waits: call it until it returns true.
  // The port then has new queues, and perhaps another MAC.
  virtual bool reopen() = 0;

  // Known before start(), and at most the number of workers.
  virtual unsigned queue_count() const = 0;
  // After start(). It belongs to worker (first_worker + index) % workers.
  virtual Queue& queue(unsigned index) = 0;

  // Safe while workers run. Throws Error if the VLAN is taken or invalid.
  virtual void add_interface(InterfaceId interface, std::optional<uint16_t> vlan = {}) = 0;
  virtual void remove_interface(InterfaceId interface) = 0;
  // After start(). Throws Error if the device would refuse to add these, and changes nothing.
  virtual void require_vlans(std::span<const uint16_t> vlans) = 0;
  // After start(). False if the device is known to refuse something that is new in it.
  virtual bool set_reception(InterfaceId interface, const Reception& reception) = 0;

  // After start(). Replaces the groups to receive; a device may deliver others too.
  virtual void set_multicast(std::span<const MacAddress> groups) = 0;
  // All-multicast, permanently: an IGMP or MLD proxy needs groups that it has not joined.
  virtual void hear_all_groups() = 0;

  virtual MacAddress mac() const = 0;
  // A bond is up once LACP lets a member carry traffic.
  virtual EthernetLink link() = 0;
  // Whether link() is known to have changed since its last call.
  virtual bool has_link_changed() const = 0;
  bool link_up() { return link().up; }
  virtual int numa_node() const = 0;  // or SOCKET_ID_ANY
  virtual std::string driver() const = 0;
  // They never fall.
  virtual DeviceLosses losses() = 0;
  // Null unless the settings say `share`.
  virtual SharedNic* shared_nic() const = 0;
};

}  // namespace ipoib
