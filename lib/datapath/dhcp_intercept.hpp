#pragma once

#include "datapath/features.hpp"
#include "datapath/punter.hpp"
#include "protocol/wire/dhcp.hpp"

namespace ipoib {

// Punts the DHCP relay's messages, which would otherwise go to the host.
class DhcpIntercept : Pinned {
 public:
  DhcpIntercept(const InterfaceViews& views, Punter& punter, const Features& features, Drops& drops)
      : views_(views), punter_(punter), features_(features), drops_(drops) {}

  // True if it has punted or dropped the packet.
  bool take(rte_mbuf* packet) noexcept {
    const ServiceView& services = views_[packet->port].services;
    if (!services.hears_dhcp_replies) return false;
    const Bytes bytes = first_segment(packet);
    const uint8_t operation = dhcp_operation_of(bytes);
    const bool is_request = operation == DhcpHeader::request && services.relays_dhcp;
    const bool is_reply = operation == DhcpHeader::reply && destination_of(bytes).is_unicast();
    if (!is_request && !is_reply) return false;
    const std::optional<Drop> fault = punter_.dhcp_message(packet);
    features_.note({.kind = TraceRecord::Step::Kind::taken});
    fault ? drops_.drop(packet, *fault) : rte_pktmbuf_free(packet);
    return true;
  }

 private:
  const InterfaceViews& views_;
  Punter& punter_;
  const Features& features_;
  Drops& drops_;
};

}  // namespace ipoib
