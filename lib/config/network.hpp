#pragma once

#include <map>
#include <set>
#include <tuple>

#include "config/config.hpp"
#include "config/document.hpp"

namespace ipoib::config {

// The interfaces read so far: what they must not share, and what routes may refer to.
class Network {
 public:
  // Names of interfaces that proxy ARP joins, each pair both ways round.
  using Partners = std::set<std::pair<std::string, std::string>>;

  explicit Network(Partners partners) : partners_(std::move(partners)) {}

  // Throws Mistake if the interface clashes with an earlier one.
  void add(const Interface& interface, const Value& entry);

  struct Entry {
    Interface interface;
    uint32_t line = 0;
  };

  const Entry* find(std::string_view name) const;
  // An interface of that VRF that Linux has too.
  const Entry* find_host_in(std::string_view vrf) const;
  // The interface that `value` names. Throws Mistake if there is none.
  const Interface& named(const Value& value) const;
  // The interface with a subnet that holds the address. IPv6 link-local ones do not count.
  const Interface* attached_to(const std::string& vrf, const IpAddress& address) const;
  bool has_subnet(const std::string& vrf, const IpPrefix& subnet) const;
  // Whether two partners both have the subnet, or one that holds the address.
  bool is_shared(const std::string& vrf, const IpPrefix& subnet) const;
  bool is_shared(const Interface& interface, const IpAddress& address) const;
  // One of our own addresses, or the broadcast address of one of our subnets.
  bool is_local(const Interface& interface, const IpAddress& address) const;
  // Throws Mistake unless some interface is in the VRF.
  void require_vrf(const std::string& vrf, uint32_t line) const;

 private:
  using Subnet = std::tuple<std::string, Family, IpPrefix>;

  void add_vrf(const std::string& vrf, uint32_t line);
  void add_subnet(const Entry& owner, const IpPrefix& subnet, uint32_t line);

  std::map<std::string, Entry, std::less<>> interfaces_;
  std::set<std::string> vrfs_;
  Partners partners_;
  std::set<Subnet> shared_;
  std::set<Subnet> subnets_;
  std::map<Subnet, const Entry*> outermost_;  // these never overlap
  std::set<std::pair<const Interface*, IpAddress>> local_;
};

bool is_ipv6_link_local(const IpAddress& address);
// "the default VRF" or "VRF 'red'".
std::string describe_vrf(std::string_view vrf);
// Throws Mistake unless the two are in the same VRF.
void require_one_vrf(const Interface& one, const Interface& other, uint32_t line);

}  // namespace ipoib::config
