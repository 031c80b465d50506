#pragma once

#include <optional>
#include <set>
#include <string>

#include "control/ethernet/nic_port.hpp"
#include "control/link/interface.hpp"
#include "datapath/frame_view.hpp"
#include "linux/tap_survey.hpp"

namespace ipoib {

class EthernetInterface : public Interface {
 public:
  EthernetInterface(Context& context, const config::EthernetInterface& settings, NicPort& nic,
                    Placement placement);
  ~EthernetInterface() override;

  NicPort& nic() const { return nic_; }
  std::optional<uint16_t> vlan() const { return vlan_; }
  void set_mtu(uint16_t mtu);
  // The device's, unless the host interface was given another.
  MacAddress mac() const { return reception_.mac.value_or(nic_.mac()); }

  // Has the device make room for more than the file's MTU, or with 0 no longer. In time either
  // largest_mtu() has risen, or mtu_refusal() says why not.
  void raise_mtu(uint16_t mtu);
  std::string mtu_refusal() const;
  // Receives what the host interface and its uppers need, or with null what the engine alone does.
  // False if the device refuses `mac`, and then it keeps the one that it had.
  bool follow(const kernel::TapState* tap, std::optional<MacAddress> mac = {});

  std::string device() const override { return nic_.name(); }
  IpAddress link_local() const override { return link_local_address(first_mac_); }
  uint16_t link_mtu() const override { return mtu_; }
  uint16_t largest_mtu() const override {
    return std::max(mtu_, std::min(raise_, raised_.carried));
  }
  LinkSpeed speed() const override { return {nic_.link().megabits, nic_.link().is_half_duplex}; }
  std::string obstacle() const override;
  bool has_carrier() const override { return carrier_; }

 protected:
  virtual bool sees_carrier() const { return nic_.has_carrier(); }
  void advance_link() override;

 private:
  Outlet outlet_for(size_t worker) const noexcept override { return nic_.outlet_for(worker); }
  void send_frame(const neighbour::Frame& frame) override;
  void bind(const IpAddress& address, const LinkAddress& link) override;
  void unbind(const IpAddress& /*address*/) override {}
  void resolve_group(const IpAddress& group) override;
  void on_group(const IpAddress& group, bool joined) override;
  void on_mtu_changed() override;
  bool receive(const Reception& reception);
  void listen_for_host(const std::set<MacAddress>& groups);
  void tell_frame_path(FrameView view);

  NicPort& nic_;
  MacAddress first_mac_;  // which link_local() keeps to
  MacAddress announced_mac_;
  std::optional<uint16_t> vlan_;
  uint16_t mtu_;
  uint16_t raise_ = 0;
  RaisedMtu raised_;
  Reception reception_;
  std::set<MacAddress> host_groups_;
  std::optional<FrameView> frame_view_;  // that the workers have
  bool carrier_ = false;
};

}  // namespace ipoib
