#include "control/xdp/xdp_routes.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "device/shared_nic.hpp"

namespace ipoib {
namespace {

// Each is a system call.
constexpr size_t prefixes_copied_per_step = 4096;

bool leads_to_infiniband(const Route& route) {
  return route.via && std::ranges::any_of(route.via->hops(), [](const RouteHop& hop) {
           return hop.interface->link_type() == LinkType::infiniband;
         });
}

}  // namespace

XdpRoutes::XdpRoutes(Vrf& vrf, RedirectTable& program) : vrf_(vrf), program_(program) {
  vrf_.add_observer(*this);
}

XdpRoutes::~XdpRoutes() {
  vrf_.remove_observer(*this);
  try {
    program_.set_enabled(false);
  } catch (const Error& error) {
    log::write(log::Level::error, error.what());
  }
}

void XdpRoutes::on_best_route(const IpPrefix& prefix, const Route* best) {
  if (!failure_.empty()) return;
  try {
    best != nullptr ? program_.set_route(prefix, leads_to_infiniband(*best))
                    : program_.erase_route(prefix);
  } catch (const Error& error) {
    // With a prefix missing, the program might redirect the kernel's traffic.
    failure_ = fmt::format("{}, so it leaves everything to the kernel: free memory and restart",
                           error.what());
    log::error("{}", failure_);
    program_.set_enabled(is_active_ = false);
  }
}

void XdpRoutes::copy_some() {
  const auto& routes = vrf_.routes();
  auto next = routes.lower_bound(*next_to_copy_);
  for (size_t count = 0; count < prefixes_copied_per_step && next != routes.end();
       ++count, ++next) {
    on_best_route(next->first, best_of(next->second));
  }
  next_to_copy_ = next == routes.end() ? std::nullopt : std::optional(next->first);
}

void XdpRoutes::advance(bool has_every_route, bool diverts) {
  if (next_to_copy_) copy_some();
  if (!has_every_route || next_to_copy_ || !failure_.empty()) return;
  is_active_ = true;
  program_.set_enabled(diverts);
}

}  // namespace ipoib
