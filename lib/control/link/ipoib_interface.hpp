#pragma once

#include <memory>

#include "control/link/connected_mode.hpp"
#include "control/link/datagram_qps.hpp"
#include "control/link/multicast.hpp"
#include "control/link/partition_chooser.hpp"
#include "control/link/peers.hpp"
#include "control/link/saved_link.hpp"

namespace ipoib {

// One partition of an HCA port, as an IP interface: RFC 4391. Given a backup port, it moves there
// when its own fails, and stays until that one does.
class IpoibInterface final : public Interface, private HcaPort::User {
 public:
  // The state that is destroyed when the port closes. The neighbour cache is not part of it.
  struct Link {
    Link(const LinkContext& context, uint64_t group_seed, uint64_t path_seed);

    DatagramQps qps;
    Multicast multicast;
    Peers peers;
    PartitionChooser partition_chooser;
    std::optional<ConnectedMode> connected;
    std::optional<uint16_t> pkey_index;
    std::optional<Pkey> membership;  // while groups are joined with it
    std::optional<uint32_t> qkey;    // from the last broadcast join
  };

  IpoibInterface(Context& context, const config::InfinibandInterface& settings,
                 std::vector<HcaPort*> ports, Placement placement);
  ~IpoibInterface() override;

  // The one in use.
  HcaPort& port() const { return *port_; }
  const std::vector<HcaPort*>& ports() const { return ports_; }
  // The partition in use, which without a `pkey` need not be the default one.
  Pkey pkey() const { return pkey_; }
  // Whether pkey(), ports() or the identity of one has changed since the last call.
  bool take_binding_changed() { return std::exchange(binding_changed_, false); }
  // Null while the port is closed.
  const Link* link() const { return link_.get(); }
  Link* link() { return link_.get(); }
  bool is_connected() const { return link_ && link_->connected; }
  // Why it has fallen back from connected to datagram mode. `root` holds sys.
  std::optional<Diagnosis> fallback(const Path& root = "/") const;
  // If the file asks for a larger MTU than it can have.
  std::optional<Diagnosis> diagnose_mtu() const;
  // If the broadcast group has refused it.
  std::optional<Diagnosis> diagnose_join() const;
  // If it has an IPv6 address, and the path to a peer is too narrow for IPv6.
  std::optional<Diagnosis> diagnose_path_mtus() const;
  void set_automatic_pkey(bool is_automatic) { has_automatic_pkey_ = is_automatic; }
  void set_mtu(std::optional<uint16_t> mtu) { wanted_mtu_ = mtu; }
  void set_all_multicast(fabric::AllMulticast groups) { all_multicast_ = std::move(groups); }
  std::vector<IpAddress> take_new_solicited_groups() {
    return link_ ? link_->multicast.scanner().take_new_solicited() : std::vector<IpAddress>{};
  }

  SavedLink save() const;
  // Moves to that port and partition, and has its groups and paths without asking the SA. False,
  // and nothing changes, if its settings do not allow that link.
  bool inherit(SavedLink saved);

  std::string device() const override { return port_->name(); }
  IpAddress link_local() const override { return link_local_; }
  uint16_t link_mtu() const override { return mtu_; }
  uint16_t largest_mtu() const override;
  LinkSpeed speed() const override { return {port_->status().megabits_per_second}; }
  std::string obstacle() const override;
  bool has_carrier() const override { return carrier_; }
  bool is_failing_over() const override;

 private:
  Outlet outlet_for(size_t worker) const noexcept override;
  void send_frame(const neighbour::Frame& frame) override;
  void bind(const IpAddress& address, const LinkAddress& link) override;
  void unbind(const IpAddress& address) override;
  void resolve_group(const IpAddress& group) override { link_->multicast.resolve(group); }
  void on_group(const IpAddress& group, bool joined) override;
  void on_probe_unanswered(const LinkAddress& link) override;
  void on_mtu_changed() override;
  void on_address_removed() override;
  void advance_link() override;

  void on_port_opened() override;
  void on_port_closing() override;
  void on_port_status(bool forgotten) override;
  void on_trap(Trap trap, const Gid& gid) override;
  void on_qp_failure(Qpn qpn) override;
  void on_queue_closing(size_t worker) override;
  void on_port_found(const HcaPort& awaited, HcaPort& found) override;
  void on_lid_sample(const IpAddress& source, Lid lid) override {
    link_->peers.on_lid_sample(source, lid);
  }

  LinkContext link_context() {
    return {context().now(), context().injector(), context().drops(), *port_, *this, pkey_};
  }
  uint16_t possible_mtu() const;
  void start_connected_mode();
  void take_link_local();
  void move_to(HcaPort& port, Pkey pkey);
  bool is_claimed(Pkey pkey) const;
  void use_inherited();
  Pkey wanted_partition();
  void follow_partition();
  void consider_backup();
  void follow_broadcast_group();
  void set_keys();
  void advertise();
  void set_state(bool carrier, uint16_t mtu);

  std::vector<HcaPort*> ports_;
  HcaPort* port_;
  Instant last_up_{};
  Instant tried_since_;  // when it last had carrier, or moved
  IpAddress link_local_;
  Pkey configured_pkey_;
  Pkey pkey_;
  bool has_automatic_pkey_;
  bool binding_changed_ = false;
  bool wants_connections_;
  std::optional<uint16_t> wanted_mtu_;
  uint16_t datagram_mtu_ = 2044;  // OpenSM's default, until the broadcast group says
  uint16_t mtu_ = datagram_mtu_;
  fabric::AllMulticast all_multicast_;
  bool carrier_ = false;
  bool outlet_changed_ = false;
  RareLog move_log_;
  std::unique_ptr<Link> link_;
  std::optional<SavedLink> inherited_;  // until the port has tested its queues
};

}  // namespace ipoib
