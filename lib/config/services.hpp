#pragma once

#include "config/keys.hpp"
#include "config/network.hpp"

namespace ipoib::config {

TableReference proxy_arp_reference();
TableReference dhcp_relay_reference();
TableReference multicast_proxy_reference();

// Before any interface is read: which two may have the same subnet.
Network::Partners read_partners(const Value& root);
void read_services(const Value& root, const Network& network, Config& config);

}  // namespace ipoib::config
