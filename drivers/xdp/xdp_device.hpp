#pragma once

#include <list>
#include <optional>

#include "ethernet/device.hpp"
#include "ethernet/ethtool.hpp"
#include "linux/netlink.hpp"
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
  const State& state() const override { return state_; }
  XdpProgram& program() override { return program_; }
  bool was_replaced() const override;
  SharedNic* shared_nic() override { return this; }

  unsigned queue_count() const override { return senders_; }
  unsigned buffers_needed() const override { return burst_size; }
  uint16_t buffer_bytes_needed() const override;
  std::vector<std::unique_ptr<Queue>> start(std::span<const QueueContext> owners,
                                            const Framer& framer) override;

  MacAddress mac() const override { return state_.mac; }
  // Also follows a new MAC, and receive queues that were added.
  EthernetLink link() override;
  int numa_node() const override { return SOCKET_ID_ANY; }
  std::string driver() const override;
  DeviceLosses losses() override;

 private:
  // While it lives, the NIC leaves VLAN tags in its frames, where XDP can see them.
  class VisibleTags : ipoib::Pinned {
   public:
    explicit VisibleTags(XdpDevice& nic);
    ~VisibleTags();

   private:
    XdpDevice& nic_;
    bool were_stripped_;
  };

  void read_state(int ifindex, const kernel::Netlink::Reader& also = {});
  int find_suitable();
  Ethtool ethtool() const { return {netlink_.fd(), name_}; }
  void open_sockets(uint32_t count);
  void follow_queues();

  kernel::Netlink netlink_;
  std::string configured_name_;
  std::string name_;
  State state_;
  bool is_veth_ = false;
  int ifindex_;
  unsigned senders_ = 1;
  std::list<XdpSocket> sockets_;  // by the NIC's queue
  std::vector<XdpQueue*> queues_;
  std::optional<VisibleTags> visible_tags_;
  XdpProgram program_;
  uint64_t seen_without_socket_ = 0;
  bool failed_to_follow_ = false;
  EthernetLink link_;
};

}  // namespace ipoib
