#pragma once

#include <cstdint>
#include <memory>

#include "net/ethdev_port.hpp"

struct rte_eth_dev;

// The ethdev operations, each a thin call into an EthdevPort.
namespace ipoib::net {

// The device owns the port until it is closed. Its `mac_addrs` must be allocated.
void attach(rte_eth_dev& device, std::unique_ptr<EthdevPort> port);

// Of an open net_ipoib port.
EthdevPort& port_of(uint16_t port_id);

}  // namespace ipoib::net
