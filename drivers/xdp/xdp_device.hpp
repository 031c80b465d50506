#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <optional>

#include "ethernet/device.hpp"
#include "ethernet/kernel_link.hpp"
#include "xdp/xdp_program.hpp"

namespace ipoib {

class XdpSocket;
class XdpQueue;

// A NIC that the kernel keeps. The engine gets what program() diverts, by an AF_XDP socket on each
// receive queue, and sends beside the kernel.
class XdpDevice final : public EthernetDevice, public SharedNic {
 public:
  // Throws Error.
  explicit XdpDevice(const EthernetSettings& settings);
  ~XdpDevice() override;

  int ifindex() const override { return ifindex_; }
  uint32_t mtu() const override { return mtu_; }
  XdpProgram& program() override { return program_; }
  bool was_replaced() const override { return was_replaced_; }
  SharedNic* shared_nic() override { return this; }

  unsigned queue_count() const override { return senders_; }
  unsigned buffers_needed() const override { return burst_size; }
  uint16_t buffer_bytes_needed() const override;
  std::vector<std::unique_ptr<Queue>> start(std::span<const QueueContext> owners,
                                            const Framer& framer) override;

  void leave_in_place() override { restores_tags_ = false; }

  MacAddress mac() const override { return nic_.mac; }
  // Also follows a new MAC, and receive queues that were added.
  EthernetLink link() override;
  int numa_node() const override { return SOCKET_ID_ANY; }
  std::string driver() const override;
  DeviceLosses losses() override;

 private:
  void open_sockets(uint32_t count);
  void follow_queues();
  void release() noexcept;
  std::string look_for_replacement();

  kernel::Netlink netlink_;
  std::string configured_name_;
  KernelLink nic_;
  const int ifindex_;
  std::optional<InterfaceLock> lock_;  // until the NIC is lost
  std::atomic<uint32_t> mtu_{0};
  std::atomic<bool> was_replaced_{false};
  unsigned senders_ = 1;
  std::mutex sockets_mutex_;      // against losses(), when one is added
  std::list<XdpSocket> sockets_;  // by the NIC's queue
  std::vector<XdpQueue*> queues_;
  XdpProgram program_;
  bool restores_tags_ = true;
  uint64_t seen_without_socket_ = 0;
  bool failed_to_follow_ = false;
  EthernetLink link_;
};

}  // namespace ipoib
