#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "device/queue.hpp"

namespace ipoib {

enum class HostPath : uint8_t { automatic, virtio_user, tap };

constexpr std::string_view name_of(HostPath path) {
  if (path == HostPath::automatic) return "automatic";
  return path == HostPath::tap ? "tap" : "virtio-user";
}

struct HostSettings {
  std::string name;
  InterfaceId interface = 0;
  uint16_t mtu = 1500;  // to size its buffers by: the port follows whatever the kernel is told
  MacAddress mac;       // that the TAP has
  unsigned workers = 1;
  unsigned first_worker = 0;
  // Automatic is virtio-user if it is not small, there is vhost-net and DPDK has ports to spare.
  HostPath path = HostPath::automatic;
  bool small = false;        // one queue and few buffers, for a gateway of many tenants
  bool is_ethernet = false;  // its link is, so it carries whole frames too
};

// The engine's end, by virtio-user or by reading and writing, of the TAP that mirrors one of its
// interfaces. Its queues carry IP packets with no link header, and perhaps whole frames. Destroy it
// after the workers stop and before their pools go.
class HostPort : Pinned {
 public:
  virtual ~HostPort() = default;

  // Takes the context of every worker. Throws Error.
  virtual void start(std::span<const QueueContext> workers) = 0;

  // Known before start(), and at most the number of workers.
  virtual unsigned queue_count() const = 0;
  // After start(). It belongs to worker (first_worker + index) % workers.
  virtual MbufQueue& queue(unsigned index) = 0;

  // That the TAP has now. Safe while workers run.
  virtual void set_mac(const MacAddress& mac) = 0;

  virtual unsigned ifindex() const = 0;
  virtual HostPath kind() const = 0;  // never automatic
};

struct HostBuffers {
  unsigned count = 0;  // the most mbufs that one queue can hold
  uint16_t bytes = 0;  // the minimum data room of an mbuf, after its headroom
};

// A stable, locally administered MAC for the host interface of an InfiniBand port.
inline MacAddress host_mac_of(Guid port_guid) {
  // A GUID is an EUI-64, whose middle two bytes vary least.
  const auto guid = load<std::array<uint8_t, 8>>(bytes_of(Be64(uint64_t(port_guid))).data());
  return {{uint8_t((guid[0] & 0xfc) | 0x02), uint8_t(guid[1] ^ guid[3]), uint8_t(guid[2] ^ guid[4]),
           guid[5], guid[6], guid[7]}};
}

}  // namespace ipoib
