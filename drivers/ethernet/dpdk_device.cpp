#include <net/if.h>
#include <rte_eth_bond.h>
#include <rte_eth_bond_8023ad.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <map>

#include "base/error.hpp"
#include "device/buffers.hpp"
#include "ethernet/device.hpp"
#include "ethernet/ethdev.hpp"
#include "ethernet/kernel_interface.hpp"

namespace ipoib {
namespace {

constexpr uint16_t ring_descriptors = 1024;
// The header, two VLAN tags and the CRC: the most that any PMD adds to the MTU.
constexpr unsigned frame_overhead = RTE_ETHER_HDR_LEN + 2 * vlan_tag_size + RTE_ETHER_CRC_LEN;
constexpr unsigned smallest_buffer = 2048;

class EthdevQueue : public Queue {
 public:
  EthdevQueue(uint16_t port, uint16_t index, Framer::Limits limits, QueueContext context,
              const Framer& framer)
      : port_(port), index_(index), limits_(limits), context_(context), framer_(framer) {}

  void receive(PacketBurst& burst) noexcept override {
    burst.count = rte_eth_rx_burst(port_, index_, burst.mbufs.data(), burst_capacity);
    if (burst.count != 0) framer_.strip(burst, context_);
  }

  PacketMask send(PacketBurst& burst) noexcept override { return send_by(port_, burst); }

 protected:
  PacketMask send_by(uint16_t port, PacketBurst& burst) noexcept {
    const PacketMask framed = framer_.prepend(burst, context_, limits_);
    const Burst frames(burst.mbufs.data(), std::popcount(framed));
    return first_of(framed, transmit(port, index_, frames, *context_.drops));
  }

  void send_nothing() noexcept {
    rte_mbuf* none = nullptr;
    rte_eth_tx_burst(port_, index_, &none, 0);
  }

 private:
  uint16_t port_;
  uint16_t index_;
  Framer::Limits limits_;
  QueueContext context_;
  const Framer& framer_;
};

// The bonding driver sends LACP only from within a transmit call, and wants one every 100 ms.
class BondQueue final : public EthdevQueue {
 public:
  BondQueue(uint16_t port, uint16_t index, Framer::Limits limits, QueueContext context,
            const Framer& framer, const std::atomic<uint16_t>& outlet)
      : EthdevQueue(port, index, limits, context, framer), outlet_(outlet) {}

  PacketMask send(PacketBurst& burst) noexcept override {
    return send_by(outlet_.load(std::memory_order_relaxed), burst);
  }

  void receive(PacketBurst& burst) noexcept override {
    if (++turns_ % turns_between_calls == 0) send_nothing();
    EthdevQueue::receive(burst);
  }

 private:
  static constexpr unsigned turns_between_calls = 16;

  const std::atomic<uint16_t>& outlet_;
  unsigned turns_ = 0;
};

class DpdkDevice final : public EthernetDevice {
 public:
  explicit DpdkDevice(const EthernetSettings& settings) : mtu_(settings.mtu) {
    for (const std::string& member : settings.members) add_member(member);
    port_ = is_bond() ? make_bond() : std::make_unique<Ethdev>(settings.device);
    outlet_.store(port_->id());
    const rte_eth_dev_info info = port_->info();
    queues_ = std::min<unsigned>({settings.workers, info.max_rx_queues, info.max_tx_queues});
    if (queues_ == 0) throw Error("{} cannot both receive and send: check its devargs", name());
    can_chain_ = (info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER) != 0 &&
                 (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) != 0;
    // net_af_packet carries jumbo frames, but refuses to be told of them.
    plan_ = {.mtu = interfaces_.empty() ? mtu_ : std::min<uint16_t>(mtu_, RTE_ETHER_MTU),
             .longest_frame = mtu_ + frame_overhead,
             .receive_descriptors = ring_descriptors,
             .send_descriptors = ring_descriptors};
    port_->check(rte_eth_dev_adjust_nb_rx_tx_desc(port_->id(), &plan_.receive_descriptors,
                                                  &plan_.send_descriptors),
                 "size the queues of");
  }

  unsigned queue_count() const override { return queues_; }

  unsigned buffers_needed() const override {
    const unsigned devices = std::max<unsigned>(members_.size(), 1);
    return devices * (plan_.receive_descriptors + plan_.send_descriptors + 2 * burst_capacity);
  }

  uint16_t buffer_bytes_needed() const override {
    return can_chain_ && interfaces_.empty() ? smallest_buffer : whole_frame_bytes();
  }

  std::vector<std::unique_ptr<Queue>> start(std::span<const QueueContext> owners,
                                            const Framer& framer) override {
    // A bond sends LACP from a pool of its own.
    plan_.may_free_fast = !is_bond() && std::ranges::all_of(owners, &QueueContext::is_only_pool);
    const Framer::Limits limits{port_->start(plan_, owners), port_->frees_fast()};
    // Only the first member has the bond's MAC.
    if (is_bond()) rte_eth_promiscuous_enable(port_->id());
    // The bond has just given its own MTU to the members.
    for (const auto& [member, interface] : interfaces_) interface->bring_up(mtu_);
    std::vector<std::unique_ptr<Queue>> queues;
    for (const QueueContext& owner : owners) {
      const auto index = uint16_t(queues.size());
      if (is_bond()) {
        queues.push_back(
            std::make_unique<BondQueue>(port_->id(), index, limits, owner, framer, outlet_));
      } else {
        queues.push_back(std::make_unique<EthdevQueue>(port_->id(), index, limits, owner, framer));
      }
    }
    return queues;
  }

  void set_multicast(std::span<const MacAddress> groups) override {
    // Some drivers interrupt traffic to set a list, even the same one.
    if (is_bond() || hears_all_groups_ || std::ranges::equal(groups, groups_)) return;
    groups_.assign(groups.begin(), groups.end());
    std::vector<rte_ether_addr> list;
    list.reserve(groups.size());
    for (const MacAddress& group : groups) list.push_back(load<rte_ether_addr>(&group));
    if (rte_eth_dev_set_mc_addr_list(port_->id(), list.data(), list.size()) != 0) hear_all_groups();
  }

  void hear_all_groups() override {
    hears_all_groups_ = true;
    if (rte_eth_allmulticast_enable(port_->id()) != 0) rte_eth_promiscuous_enable(port_->id());
  }

  MacAddress mac() const override {
    rte_ether_addr address{};
    port_->check(rte_eth_macaddr_get(port_->id(), &address), "read the MAC of");
    return load<MacAddress>(&address);
  }

  EthernetLink link() override {
    rte_eth_link state{};
    if (rte_eth_link_get_nowait(port_->id(), &state) != 0) return {};
    if (state.link_status == RTE_ETH_LINK_DOWN || (is_bond() && !choose_outlet())) return {};
    return {true, state.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : state.link_speed};
  }

  int numa_node() const override { return rte_eth_dev_socket_id(port_->id()); }
  std::string driver() const override { return port_->info().driver_name; }

  DeviceLosses losses() override {
    rte_eth_stats stats{};
    rte_eth_stats_get(port_->id(), &stats);
    return {stats.imissed, stats.rx_nombuf, stats.ierrors};
  }

 private:
  bool is_bond() const { return !members_.empty(); }
  const std::string& name() const { return port_->name(); }

  // A whole frame, plus the TPACKET header that precedes it in net_af_packet's ring.
  uint16_t whole_frame_bytes() const {
    constexpr unsigned ring_overhead = 128;
    return RTE_ALIGN_CEIL(mtu_ + ring_overhead, smallest_buffer);
  }

  // The bonding driver takes only DPDK ports, so here a kernel interface needs net_af_packet.
  void add_member(const std::string& device) {
    if (!is_kernel_interface(device)) {
      members_.emplace_back(device);
      return;
    }
    auto interface = std::make_unique<KernelInterface>(device, mtu_);
    members_.emplace_back(fmt::format("{},iface={},qdisc_bypass=1,framesz={},blocksz={}",
                                      unique_name("net_af_packet_ipoib"), interface->name(),
                                      whole_frame_bytes(), 2 * whole_frame_bytes()));
    interfaces_.emplace(members_.back().id(), std::move(interface));
  }

  std::unique_ptr<Ethdev> make_bond() const {
    const int node = std::max(rte_eth_dev_socket_id(members_.front().id()), 0);
    const int id =
        rte_eth_bond_create(unique_name("net_bonding_ipoib").c_str(), BONDING_MODE_8023AD, node);
    members_.front().check(id, "make a bond of");
    auto bond = std::make_unique<Ethdev>(id, "the bond of " + members_.front().name());
    bond->check(rte_eth_bond_xmit_policy_set(id, BALANCE_XMIT_POLICY_LAYER34), "set the hash of");
    for (const Ethdev& member : members_) {
      member.check(rte_eth_bond_slave_add(id, member.id()), "add to a bond");
    }
    return bond;
  }

  // net_af_packet never reports a lost carrier, and LACP takes 90 s to notice. Until then, send
  // directly on one member that has carrier. Returns whether any member is distributing.
  bool choose_outlet() {
    std::array<uint16_t, RTE_MAX_ETHPORTS> active{};
    const int count = rte_eth_bond_active_slaves_get(port_->id(), active.data(), active.size());
    std::optional<uint16_t> working;
    bool is_misled = false;
    for (const uint16_t member : std::span(active).first(std::max(count, 0))) {
      struct rte_eth_bond_8023ad_slave_info info{};
      if (rte_eth_bond_8023ad_slave_info(port_->id(), member, &info) != 0 ||
          (info.actor_state & STATE_DISTRIBUTING) == 0) {
        continue;
      }
      const auto interface = interfaces_.find(member);
      if (interface != interfaces_.end() && !interface->second->has_carrier()) {
        is_misled = true;
      } else if (!working) {
        working = member;
      }
    }
    outlet_.store(is_misled && working ? *working : port_->id());
    return working.has_value();
  }

  uint16_t mtu_;
  std::map<uint16_t, std::unique_ptr<KernelInterface>> interfaces_;  // by member
  std::list<Ethdev> members_;
  std::unique_ptr<Ethdev> port_;
  std::atomic<uint16_t> outlet_{0};  // the port that a bond sends by
  Ethdev::Plan plan_;
  unsigned queues_ = 0;
  bool can_chain_ = false;
  bool hears_all_groups_ = false;
  std::vector<MacAddress> groups_;
};

}  // namespace

std::unique_ptr<EthernetDevice> make_dpdk_device(const EthernetSettings& settings) {
  return std::make_unique<DpdkDevice>(settings);
}

bool is_kernel_interface(const std::string& device) {
  // The kernel would read "eth0:1" as eth0.
  return device.find(':') == std::string::npos && if_nametoindex(device.c_str()) != 0 &&
         !find_ethdev(device);
}

}  // namespace ipoib
