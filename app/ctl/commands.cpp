#include "ctl/commands.hpp"

namespace ipoib::ctl {

std::vector<Command> commands() {
  return {
      status_command(),
      doctor_command(),
      {.name = "neighbours",
       .summary = "Addresses resolved by ARP and IPv6 neighbour discovery",
       .alias = "neighbors"},
      {"paths", "InfiniBand path records"},
      {"groups", "InfiniBand multicast groups"},
      {"connections", "Connected-mode peers"},
      {"routes", "The forwarding tables"},
      {"services", "Proxied hosts, DHCP relays and multicast listeners"},
      {"rules", "The rules, and how many packets each has matched"},
      {"drops", "Dropped packets, by reason"},
      {"workers", "Each worker core's load"},
      explain_command(),
      trace_command(),
      capture_command(),
      {"reload", "Apply the changes in the configuration file"},
      drain_command(),
      {"resume", "Take traffic again after a drain"},
  };
}

}  // namespace ipoib::ctl
