#include "control/services/all_groups.hpp"

#include <rte_ethdev.h>

namespace ipoib {

void hear_all_groups(const MacAddress& mac) {
  for (uint16_t port = 0; port < RTE_MAX_ETHPORTS; ++port) {
    rte_ether_addr own{};
    if (rte_eth_dev_is_valid_port(port) == 0 || rte_eth_macaddr_get(port, &own) != 0 ||
        load<MacAddress>(&own) != mac) {
      continue;
    }
    if (rte_eth_allmulticast_enable(port) != 0) rte_eth_promiscuous_enable(port);
  }
}

}  // namespace ipoib
