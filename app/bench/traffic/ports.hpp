#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/config.hpp"

namespace ipoib::bench {

// One of the tool's ports, as typed. What is empty was left out.
struct PortOptions {
  std::string name;    // of its interface
  std::string prefix;  // of its options: "--" or "--far-"
  std::string infiniband;
  std::string ethernet;
  std::string port;
  std::string pkey;
  std::string mode;
  std::string queues;
  std::string vlan;
  std::string mtu;
  std::vector<std::string> addresses;
  std::vector<std::string> gateways;

  bool is_given() const;
  // These two throw Error.
  std::optional<IpPrefix> address(Family family) const;
  // Where a packet for `destination` goes first.
  IpAddress next_hop(const IpAddress& destination) const;
};

// The one of that family among what `option` was given. Throws Error.
std::optional<IpAddress> address_among(std::span<const std::string> texts, Family family,
                                       std::string_view option);

// Each port in a VRF of its own, so that traffic between them must cross the wire. Throws Error.
config::Config configuration_for(std::span<const PortOptions> ports);

}  // namespace ipoib::bench
