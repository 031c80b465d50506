#include <net/if.h>
#include <rte_eth_bond.h>
#include <rte_eth_bond_8023ad.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "device/buffers.hpp"
#include "device/dpdk_releases.hpp"
#include "device/ring_depth.hpp"
#include "ethernet/device.hpp"
#include "ethernet/ethdev.hpp"
#include "ethernet/ethdev_queue.hpp"
#include "ethernet/nic.hpp"
#include "ethernet/rx_interrupt.hpp"

namespace ipoib {
namespace {

constexpr uint16_t send_depth = 1024;
// The header, two VLAN tags and the CRC: the most that any PMD adds to the MTU.
constexpr unsigned frame_overhead = RTE_ETHER_HDR_LEN + 2 * vlan_tag_size + RTE_ETHER_CRC_LEN;
constexpr unsigned smallest_buffer = 2048;
// A frame's headers, and the TPACKET header that precedes it in net_af_packet's ring.
constexpr unsigned af_packet_overhead = 128;

class DpdkDevice final : public EthernetDevice {
 public:
  explicit DpdkDevice(const EthernetSettings& settings)
      : mtu_(settings.mtu), workers_(settings.workers), is_bond_(!settings.members.empty()) {
    if (!is_bond_) nics_.emplace_back(settings.device, mtu_);
    for (const std::string& member : settings.members) add_member(member);
    plan();
  }

  ~DpdkDevice() override { close_bond(); }

  unsigned queue_count() const override { return queues_; }

  unsigned buffers_needed() const override {
    return nics_.size() * (plan_.receive_descriptors + plan_.send_descriptors + 2 * burst_capacity);
  }

  unsigned sent_buffers_kept() const override { return nics_.size() * plan_.send_descriptors; }

  uint16_t buffer_bytes_needed() const override {
    return can_chain_ && !has_af_packet_ ? smallest_buffer : whole_frame_bytes();
  }

  // It runs again after each reopen().
  std::vector<std::unique_ptr<Queue>> start(std::span<const QueueContext> owners,
                                            const Framer& framer) override {
    // A bond sends LACP from a pool of its own.
    plan_.may_free_fast = !is_bond_ && std::ranges::all_of(owners, &QueueContext::is_only_pool);
    const uint16_t id = port().id();
    const Framer::Limits limits{start_port(owners), port().frees_fast()};
    interrupts_.id = id;
    interrupts_.has_interrupts = plan_.has_interrupts;
    interrupts_.has_interrupted.store(false);
    // Only the first member has the bond's MAC.
    hears_all_groups_ =
        (is_bond_ ? rte_eth_promiscuous_enable(id) : rte_eth_allmulticast_enable(id)) == 0;
    for (Nic& nic : nics_) {
      // A bond has just given its own MTU to the members.
      if (nic.netdev() != nullptr) nic.netdev()->set_mtu(mtu_);
      nic.on_started();
    }
    std::vector<std::unique_ptr<Queue>> queues;
    for (const QueueContext& owner : owners) {
      const auto index = uint16_t(queues.size());
      if (is_bond_) {
        queues.push_back(
            std::make_unique<BondQueue>(interrupts_, index, limits, owner, framer, outlet_));
      } else {
        queues.push_back(std::make_unique<EthdevQueue>(interrupts_, index, limits, owner, framer));
      }
    }
    is_started_ = true;
    return queues;
  }

  bool is_behind_rtnl() const override { return std::ranges::any_of(nics_, &Nic::is_behind_rtnl); }

  std::string failure() const override {
    for (const Nic& nic : nics_) {
      if (std::string failure = nic.failure(); !failure.empty()) return failure;
    }
    if (needs_restart_) return port().name() + " is restarting for a larger MTU";
    return has_member_back_ ? member_is_back(absent_.front().name()) : "";
  }

  // One that fails goes last for the next call.
  void probe_absent_members(uint16_t mtu) override {
    if (absent_.empty() || has_member_back_) return;
    try {
      absent_.front().reopen(mtu);
      has_member_back_ = true;
    } catch (const Error&) {
      absent_.splice(absent_.end(), absent_, absent_.begin());
    }
  }

  // A bond goes on with whichever members open.
  void reopen(uint16_t mtu) override {
    mtu_ = mtu;
    has_member_back_ = needs_restart_ = false;
    close_bond();
    if (!is_bond_ && !nics_.empty() && is_usable()) rte_eth_dev_stop(port().id());
    const bool last_attempt_failed = !std::exchange(is_started_, false);
    nics_.splice(nics_.end(), absent_);
    for (auto next = nics_.begin(); next != nics_.end();) {
      const auto nic = next++;
      try {
        if (last_attempt_failed || !nic->is_usable() || !nic->survives_stop()) nic->reopen(mtu);
      } catch (const Error&) {
        absent_.splice(absent_.end(), nics_, nic);
        if (nics_.empty()) throw;
      }
    }
    groups_.clear();
    unfiltered_.clear();
    wants_all_frames_ = false;
    link_ = {};
    plan();
  }

  void leave_in_place() override {
    for (const Nic& nic : nics_) {
      if (nic.netdev() != nullptr) nic.netdev()->leave_in_place();
    }
  }

  uint16_t mtu_room() const override {
    const uint32_t room = has_af_packet_ ? af_packet_frame_bytes_ - af_packet_overhead
                                         : port().frame_room() - frame_overhead;
    return std::clamp<uint32_t>(room, mtu_, UINT16_MAX);
  }

  void require_mtu(uint16_t mtu) const override {
    if (mtu > mtu_room() && (has_af_packet_ || !can_chain_)) {
      throw Error("the buffers of {} hold an MTU of {} at most: set mtu in the file, and reload",
                  port().name(), mtu_room());
    }
    for (const Nic& nic : nics_) {
      if (!has_af_packet_) check_ethdev_mtu(nic.name(), mtu);
    }
  }

  // A driver that will not lower it while it runs only receives more than it need.
  void set_mtu(uint16_t mtu) override {
    if (mtu != mtu_ && !has_af_packet_ &&
        !(is_usable() && mtu <= mtu_room() && port().try_mtu(mtu))) {
      if (mtu > mtu_) needs_restart_ = true;
      return;
    }
    for (const Nic& nic : nics_) {
      if (nic.netdev() != nullptr) nic.netdev()->set_mtu(mtu);
    }
    mtu_ = mtu;
  }

  // Other devices accept every VLAN. With a filter, mlx4 and mlx5 would drop untagged frames.
  bool set_vlan(uint16_t vlan, bool accepted) override {
    if (!plan_.filters_vlans || !is_usable()) return true;
    const int result = rte_eth_dev_vlan_filter(port().id(), vlan, accepted ? 1 : 0);
    return result == 0 || result == -ENOTSUP || result == -ENOSYS;
  }

  bool set_unicast(const MacAddress& mac, bool accepted) override {
    if (is_bond_ || !is_usable()) return true;
    auto address = load<rte_ether_addr>(&mac);
    if (!accepted) {
      if (unfiltered_.erase(mac) == 0) rte_eth_dev_mac_addr_remove(port().id(), &address);
    } else if (rte_eth_dev_mac_addr_add(port().id(), &address, 0) == 0) {
      return true;
    } else {
      unfiltered_.insert(mac);
    }
    return follow_promiscuity();
  }

  bool set_promiscuous(bool is_on) override {
    wants_all_frames_ = is_on;
    return is_bond_ || !is_usable() || follow_promiscuity();
  }

  // All-multicast is on, but a PF may silently deny it to a VF, which so needs the list too.
  void set_multicast(std::span<const MacAddress> groups) override {
    if (is_bond_ || !is_usable() || std::ranges::equal(groups, groups_)) return;
    groups_.assign(groups.begin(), groups.end());
    // To set a list, mlx4 and mlx5 delete all their steering rules, unicast too, and remake them.
    KernelInterface* netdev = nics_.front().netdev();
    if (netdev != nullptr && hears_all_groups_) return netdev->set_multicast(groups);
    std::vector<rte_ether_addr> list;
    list.reserve(groups.size());
    for (const MacAddress& group : groups) list.push_back(load<rte_ether_addr>(&group));
    if (rte_eth_dev_set_mc_addr_list(port().id(), list.data(), list.size()) != 0) hear_all_groups();
  }

  void hear_all_groups() override {
    if (hears_all_groups_ || !is_usable()) return;
    rte_eth_promiscuous_enable(port().id());
    may_end_promiscuity_ = false;
  }

  MacAddress mac() const override {
    rte_ether_addr address{};
    port().check(rte_eth_macaddr_get(port().id(), &address), "read the MAC of");
    return load<MacAddress>(&address);
  }

  EthernetLink link() override {
    for (Nic& nic : nics_) nic.poll(mtu_);
    EthernetLink link = read_link();
    if (!link.up) link.problem = netdev_problem();
    // A frame takes at least this much of the wire, with its preamble and the gap after it.
    constexpr uint32_t shortest_frame = RTE_ETHER_MIN_LEN + 20;
    const uint32_t megabits = link.megabits != 0 ? link.megabits : RTE_ETH_SPEED_NUM_10G;
    interrupts_.ring_lasts.store(
        link.up ? ring_lasts(plan_.receive_descriptors, shortest_frame, megabits) : Sleep::longest);
    return link;
  }

  int numa_node() const override { return rte_eth_dev_socket_id(port().id()); }
  std::string driver() const override { return driver_; }

  DeviceLosses losses() override {
    for (Nic& nic : nics_) nic.add_losses(losses_);
    return losses_;
  }

 private:
  Ethdev& port() { return is_bond_ ? *bond_ : nics_.front().port(); }
  const Ethdev& port() const { return is_bond_ ? *bond_ : nics_.front().port(); }
  // The bonding driver copes with a member whose link is down.
  bool is_usable() const { return is_bond_ || nics_.front().is_usable(); }

  // A bond is always promiscuous, and so are some drivers.
  bool follow_promiscuity() {
    const uint16_t id = port().id();
    if (!wants_all_frames_ && unfiltered_.empty()) {
      if (std::exchange(may_end_promiscuity_, false)) rte_eth_promiscuous_disable(id);
      return true;
    }
    if (rte_eth_promiscuous_get(id) == 1) return true;
    may_end_promiscuity_ = rte_eth_promiscuous_enable(id) == 0;
    return may_end_promiscuity_;
  }

  // A bond has one only if all its members do.
  std::string netdev_problem() const {
    std::string problem;
    for (const Nic& nic : nics_) {
      problem = nic.netdev() != nullptr ? nic.netdev()->problem() : "";
      if (problem.empty()) break;
    }
    return problem;
  }

  EthernetLink read_link() {
    if (!is_usable()) return link_ = {};
    // Asking mlx4 or mlx5 takes several ioctls and a firmware command, so do it only on a change.
    if (KernelInterface* netdev = is_bond_ ? nullptr : nics_.front().netdev()) {
      if (!netdev->has_carrier()) return link_ = {};
      if (link_.up) return link_;
    }
    rte_eth_link state{};
    if (rte_eth_link_get_nowait(port().id(), &state) != 0 ||
        state.link_status == RTE_ETH_LINK_DOWN || (is_bond_ && !choose_outlet())) {
      return link_ = {};
    }
    return link_ = {
               .up = true,
               .megabits = state.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : state.link_speed,
               .is_half_duplex = !is_bond_ && state.link_duplex == RTE_ETH_LINK_HALF_DUPLEX};
  }

  uint16_t start_port(std::span<const QueueContext> owners) try {
    return port().start(plan_, owners);
  } catch (const Error&) {
    // No call says whether a device has an interrupt vector for each queue.
    if (!std::exchange(plan_.has_interrupts, false)) throw;
    return port().start(plan_, owners);
  }

  // Makes the bond, if it is one, and works out how to configure the port.
  void plan() {
    if (is_bond_) make_bond();
    outlet_.store(port().id());
    const rte_eth_dev_info info = port().info();
    driver_ = info.driver_name;
    queues_ = std::min<unsigned>({workers_, info.max_rx_queues, info.max_tx_queues});
    if (queues_ == 0) {
      throw Error("{} cannot both receive and send: check its devargs", port().name());
    }
    can_chain_ = (info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER) != 0 &&
                 (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) != 0;
    const uint32_t top_megabits = nics_.front().port().top_megabits();
    // net_af_packet carries jumbo frames, but refuses to be told of them.
    plan_ = {.mtu = has_af_packet_ ? std::min<uint16_t>(mtu_, RTE_ETHER_MTU) : mtu_,
             .longest_frame = mtu_ + frame_overhead,
             .receive_descriptors =
                 uint16_t(receive_depth_for(std::max(top_megabits, 1U), RTE_ETHER_MTU)),
             .send_descriptors = send_depth,
             .filters_vlans = std::ranges::all_of(
                 nics_, [](const Nic& nic) { return nic.port().is_virtual_function(); }),
             .has_interrupts = !is_bond_};
    port().check(rte_eth_dev_adjust_nb_rx_tx_desc(port().id(), &plan_.receive_descriptors,
                                                  &plan_.send_descriptors),
                 "size the queues of");
  }

  uint16_t whole_frame_bytes() const {
    return RTE_ALIGN_CEIL(mtu_ + af_packet_overhead, smallest_buffer);
  }

  // The bonding driver takes only DPDK ports, so here a kernel interface needs net_af_packet.
  void add_member(const std::string& device) {
    if (!is_kernel_interface(device)) {
      nics_.emplace_back(device, mtu_);
      return;
    }
    af_packet_frame_bytes_ = whole_frame_bytes();
    const std::string devargs = fmt::format("{},iface={},qdisc_bypass=1,framesz={},blocksz={}",
                                            unique_name("net_af_packet_ipoib"), device,
                                            whole_frame_bytes(), 2 * whole_frame_bytes());
    nics_.emplace_back(devargs, mtu_, device);
    has_af_packet_ = true;
  }

  void make_bond() {
    const auto lock = lock_ethdevs();
    const Ethdev& first = nics_.front().port();
    const int node = std::max(rte_eth_dev_socket_id(first.id()), 0);
    const int id =
        rte_eth_bond_create(unique_name("net_bonding_ipoib").c_str(), BONDING_MODE_8023AD, node);
    first.check(id, "make a bond of");
    bond_.emplace(id, "the bond of " + first.name());
    bond_->check(rte_eth_bond_xmit_policy_set(id, BALANCE_XMIT_POLICY_LAYER34), "set the hash of");
    for (Nic& nic : nics_) {
      nic.port().enable_removal_event(mtu_);
      nic.port().check(dpdk::bond_member_add(id, nic.port().id()), "add to a bond");
    }
  }

  // Left to itself, the bonding driver would keep a dead member that cannot be stopped.
  void close_bond() {
    if (!bond_) return;
    rte_eth_dev_stop(bond_->id());
    for (const Nic& nic : nics_) {
      if (!nic.is_usable()) dpdk::bond_member_remove(bond_->id(), nic.port().id());
    }
    bond_.reset();
  }

  // net_af_packet never reports a lost carrier, and LACP takes 90 s to notice. Until then, send
  // directly on one member that has carrier. Returns whether any member is distributing.
  bool choose_outlet() {
    std::array<uint16_t, RTE_MAX_ETHPORTS> active{};
    const int count = dpdk::bond_active_members_get(bond_->id(), active.data(), active.size());
    std::optional<uint16_t> working;
    bool is_misled = false;
    for (const uint16_t member : std::span(active).first(std::max(count, 0))) {
      dpdk::BondMemberInfo info{};
      if (dpdk::bond_member_info(bond_->id(), member, &info) != 0 ||
          (info.actor_state & STATE_DISTRIBUTING) == 0) {
        continue;
      }
      const auto nic =
          std::ranges::find(nics_, member, [](const Nic& each) { return each.port().id(); });
      if (nic->netdev() != nullptr && !nic->netdev()->has_carrier()) {
        is_misled = true;
      } else if (!working) {
        working = member;
      }
    }
    outlet_.store(is_misled && working ? *working : bond_->id());
    return working.has_value();
  }

  uint16_t mtu_;
  unsigned workers_;
  bool is_bond_;
  std::list<Nic> nics_;    // the one port, or the bond's members
  std::list<Nic> absent_;  // those that could not be reopened
  std::optional<Ethdev> bond_;
  std::atomic<bool> has_member_back_{false};  // the first of absent_
  std::atomic<bool> needs_restart_{false};
  std::atomic<uint16_t> outlet_{0};  // the port that a bond sends by
  Ethdev::Plan plan_;
  RxInterrupt::Port interrupts_;
  std::string driver_;
  unsigned queues_ = 0;
  uint16_t af_packet_frame_bytes_ = 0;
  bool has_af_packet_ = false;
  bool can_chain_ = false;
  bool is_started_ = false;
  bool hears_all_groups_ = false;
  bool wants_all_frames_ = false;
  bool may_end_promiscuity_ = false;
  std::set<MacAddress> unfiltered_;  // MACs for which the device has no filter
  EthernetLink link_;
  DeviceLosses losses_;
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
