#pragma once

#include "control/ethernet/nic_port.hpp"
#include "control/link/interface.hpp"

namespace ipoib {

class EthernetInterface : public Interface {
 public:
  EthernetInterface(Context& context, const config::EthernetInterface& settings, NicPort& nic,
                    Placement placement);
  ~EthernetInterface() override;

  NicPort& nic() const { return nic_; }
  std::optional<uint16_t> vlan() const { return vlan_; }
  void set_mtu(uint16_t mtu);

  std::string device() const override { return nic_.name(); }
  IpAddress link_local() const override { return link_local_address(mac_); }
  uint16_t link_mtu() const override { return mtu_; }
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

  NicPort& nic_;
  MacAddress mac_;  // the first, which link_local() keeps to
  MacAddress announced_mac_;
  std::optional<uint16_t> vlan_;
  uint16_t mtu_;
  bool carrier_ = false;
};

}  // namespace ipoib
