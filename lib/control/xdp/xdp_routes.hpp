#pragma once

#include <optional>
#include <string>

#include "control/routing/vrf.hpp"

namespace ipoib {

class RedirectTable;

// Keeps the XDP program's prefixes in step with a VRF's routes. It diverts nothing until it has
// them all: a default route to InfiniBand without the machine's own addresses would cut it off.
class XdpRoutes : Pinned, private Vrf::Observer {
 public:
  XdpRoutes(Vrf& vrf, RedirectTable& program);
  ~XdpRoutes() override;

  // `has_every_route`: the RIB holds all of the kernel's FIB.
  void advance(bool has_every_route, bool diverts);
  bool is_active() const { return is_active_; }
  // Why it has stopped for good. Empty if it has not.
  const std::string& failure() const { return failure_; }

 private:
  void on_best_route(const IpPrefix& prefix, const Route* best) override;
  void copy_some();

  Vrf& vrf_;
  RedirectTable& program_;
  std::optional<IpPrefix> next_to_copy_ = IpPrefix{};
  bool is_active_ = false;
  std::string failure_;
};

}  // namespace ipoib
