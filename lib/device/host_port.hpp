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
  uint16_t mtu = 1500;  // at first: the port follows whatever the kernel is told later
  MacAddress mac;
  unsigned workers = 1;
  unsigned first_worker = 0;
  // Automatic is virtio-user while there is vhost-net and DPDK has ports to spare, and else TAP.
  HostPath path = HostPath::automatic;
  bool small = false;  // one queue and few buffers, for a gateway of many tenants
};

// The kernel interface (virtio-user or TAP) that mirrors one engine interface. It is left down,
// and vanishes with the port or the process. Its queues carry IP packets with no link header.
// Destroy it after the workers stop and before their pools go.
class HostPort : Pinned {
 public:
  virtual ~HostPort() = default;

  // The most mbufs that one queue can hold.
  virtual unsigned buffers_needed() const = 0;
  // The minimum data room of an mbuf, after its headroom.
  virtual uint16_t buffer_bytes_needed() const = 0;

  // Takes the context of every worker. Throws Error.
  virtual void start(std::span<const QueueContext> workers) = 0;

  // Known before start(), and at most the number of workers.
  virtual unsigned queue_count() const = 0;
  // After start(). It belongs to worker (first_worker + index) % workers.
  virtual MbufQueue& queue(unsigned index) = 0;

  virtual unsigned ifindex() const = 0;
  virtual HostPath kind() const = 0;  // never automatic
};

// A stable, locally administered MAC for the host interface of an InfiniBand port.
inline MacAddress host_mac_of(Guid port_guid) {
  // A GUID is an EUI-64, whose middle two bytes vary least.
  const auto guid = load<std::array<uint8_t, 8>>(bytes_of(Be64(uint64_t(port_guid))).data());
  return {{uint8_t((guid[0] & 0xfc) | 0x02), uint8_t(guid[1] ^ guid[3]), uint8_t(guid[2] ^ guid[4]),
           guid[5], guid[6], guid[7]}};
}

}  // namespace ipoib
