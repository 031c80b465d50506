// Where the forwarder asks the rules and the reverse path, one packet at a time.
#include "datapath/forwarder.hpp"
#include "port/buffers.hpp"

namespace ipoib {

std::optional<Drop> Forwarder::refusal(rte_mbuf* packet, Exit exit) noexcept {
  Drop reason{};
  if (screen_ == nullptr || screen_->judge({&packet, 1}, &exit, &reason, journey_) == 0) {
    return std::nullopt;
  }
  return reason;
}

bool Forwarder::admits(rte_mbuf* packet, Exit exit) noexcept {
  const std::optional<Drop> reason = refusal(packet, exit);
  if (reason) drops_.drop(packet, *reason);
  return !reason;
}

// RFC 3704 section 2.2. Any next hop of a multipath route will do.
bool Forwarder::leads_back(InterfaceId in, Target way_back) const noexcept {
  const auto is_here = [&](uint32_t interface) {
    return interface == in || views_[in].services.partner == InterfaceId(interface);
  };
  switch (way_back.kind()) {
    case Target::Kind::on_link: return is_here(way_back.index());
    case Target::Kind::neighbour: return is_here(tables_.neighbours[way_back.index()].interface);
    case Target::Kind::multipath:
      return std::ranges::any_of(
          tables_.path_groups[way_back.index()].neighbours,
          [&](const auto& index) { return is_here(tables_.neighbours[index.load()].interface); });
    default: return false;
  }
}

bool Forwarder::fails_reverse_path(InterfaceId in, const IpAddress& source) const noexcept {
  return strict_[in] && !source.is_unspecified() && !source.is_link_local() &&
         !leads_back(in, views_[in].routes->lookup(source));
}

}  // namespace ipoib
