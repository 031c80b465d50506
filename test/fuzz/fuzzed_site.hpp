#pragma once

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "engine/site.hpp"
#include "support/start_eal.hpp"

namespace ipoib {

inline void require(bool holds, std::string_view what) {
  if (holds) return;
  fmt::print(stderr, "{}\n", what);
  std::abort();
}

// A running gateway in connected mode, with one host of each mode. It takes many inputs in a row,
// as it would on a wire, and every so often is stopped and searched for leaks.
inline Site& fuzzed_site() {
  constexpr unsigned inputs_per_site = 500;
  static const bool started = start_eal();
  // Never destroyed: DPDK may be gone by then.
  static Site* site = nullptr;
  static unsigned inputs = 0;
  require(started, "DPDK did not start");
  if (site != nullptr && ++inputs % inputs_per_site != 0) return *site;
  if (site != nullptr) {
    site->stop_gateway();
    // A forged ARP or path may well send a packet astray, and a request altered on its way leaves
    // the two ends of a connection with different MTUs.
    for (const std::string& violation : site->violations) {
      const auto says = [&](std::string_view text) {
        return violation.find(text) != std::string::npos;
      };
      require(says(" packet ") || says("is not its peer's"), violation);
    }
    delete site;
  }
  site = new Site(
      {.workers = 2,
       .connected = true,
       .more =
           "[[route]]\nto = '0.0.0.0/0'\nvia = ['10.1.0.2', '10.1.0.3']\ninterface = 'fabric0'\n"
           "[[route]]\nto = '::/0'\nvia = '2001:db8:2::2'\n"
           "[[dhcp_relay]]\ninterface = 'fabric0'\nservers = '198.51.100.2'\n"
           "[[multicast_proxy]]\nupstream = 'uplink0'\ndownstream = 'fabric0'\n"});
  site->add_host({.connected_mode = true});
  site->add_host({.port_mtu = 512});
  site->start_gateway();
  std::string with_proxy =
      site->configuration() + "[[proxy_arp]]\ninterfaces = ['fabric0', 'uplink0']\n";
  with_proxy.insert(with_proxy.find("'198.51.100.1/24'"), "'10.1.0.1/16', '2001:db8:1::1/64', ");
  site->reload(with_proxy);
  site->run(200ms);
  require(site->talks_with(0) && site->talks_with(1), "the site did not come up");
  return *site;
}

}  // namespace ipoib
