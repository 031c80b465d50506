#include "config/network.hpp"

#include <algorithm>

#include "config/values.hpp"

namespace ipoib::config {

bool is_ipv6_link_local(const IpAddress& address) {
  return !address.is_v4() && address.is_link_local();
}

std::string describe_vrf(std::string_view vrf) {
  return vrf.empty() ? "the default VRF" : fmt::format("VRF '{}'", vrf);
}

void require_one_vrf(const Interface& one, const Interface& other, uint32_t line) {
  if (one.vrf == other.vrf) return;
  throw Mistake(line, "'{}' is in {} but '{}' is in {}; put both in one VRF", one.name,
                describe_vrf(one.vrf), other.name, describe_vrf(other.vrf));
}

void Network::add(const Interface& interface, const Value& entry) {
  const uint32_t line = entry.line_of("name");
  if (interfaces_.size() == max_interfaces) {
    throw Mistake(entry.line, "over {} interfaces; run a second engine", max_interfaces);
  }
  if (vrfs_.contains(interface.name)) {
    throw Mistake(line, "'{}' names both an interface and a VRF; rename one", interface.name);
  }
  const auto [place, is_new] = interfaces_.try_emplace(interface.name, Entry{interface, line});
  const Entry& added = place->second;
  if (!is_new) {
    throw Mistake(line, "the name '{}' is also on line {}; rename one", interface.name, added.line);
  }
  add_vrf(interface.vrf, entry.line_of("vrf"));
  for (size_t i = 0; i < interface.addresses.size(); ++i) {
    const IpPrefix& address = interface.addresses[i];
    local_.emplace(&added.interface, address.address);
    if (const auto broadcast = address.broadcast()) local_.emplace(&added.interface, *broadcast);
    if (is_ipv6_link_local(address.address)) continue;
    add_subnet(added, address.network(),
               read_list(*entry.find("addresses"), max_addresses)[i].line);
  }
}

void Network::add_vrf(const std::string& vrf, uint32_t line) {
  if (vrf.empty()) return;
  if (interfaces_.contains(vrf)) {
    throw Mistake(line, "'{}' names both an interface and a VRF; rename one", vrf);
  }
  vrfs_.insert(vrf);
  if (vrfs_.size() > max_vrfs) throw Mistake(line, "over {} VRFs; run a second engine", max_vrfs);
}

void Network::add_subnet(const Entry& owner, const IpPrefix& subnet, uint32_t line) {
  const std::string& vrf = owner.interface.vrf;
  Subnet widest{vrf, subnet.address.family(), subnet};
  subnets_.insert(widest);
  const auto overlaps = [&](const auto& known) {
    const auto& [known_vrf, family, prefix] = known->first;
    return known_vrf == vrf && (prefix.contains(subnet.address) || subnet.contains(prefix.address));
  };
  auto known = outermost_.lower_bound(widest);
  if (known != outermost_.begin() && overlaps(std::prev(known))) --known;
  for (; known != outermost_.end() && overlaps(known); known = outermost_.erase(known)) {
    const auto& prefix = std::get<IpPrefix>(known->first);
    const Interface& other = known->second->interface;
    const bool are_partners = partners_.contains({owner.interface.name, other.name});
    if (are_partners && prefix == subnet) {
      shared_.insert(known->first);
    } else if (are_partners) {
      throw Mistake(line, "subnet {} differs from {} of '{}'; give both the same prefix length",
                    subnet, prefix, other.name);
    } else if (known->second != &owner) {
      throw Mistake(line,
                    "subnet {} overlaps {} of '{}' on line {}; renumber one, or put them in "
                    "different VRFs",
                    subnet, prefix, known->second->interface.name, known->second->line);
    }
    if (prefix.length < subnet.length) widest = known->first;
  }
  outermost_.emplace(widest, &owner);
}

const Network::Entry* Network::find(std::string_view name) const {
  const auto found = interfaces_.find(name);
  return found == interfaces_.end() ? nullptr : &found->second;
}

const Network::Entry* Network::find_host_in(std::string_view vrf) const {
  for (const auto& [name, entry] : interfaces_) {
    if (entry.interface.host && entry.interface.vrf == vrf) return &entry;
  }
  return nullptr;
}

const Interface& Network::named(const Value& value) const {
  const std::string_view name = read_text(value);
  if (const Entry* found = find(name)) return found->interface;
  std::vector<std::string_view> names;
  names.reserve(interfaces_.size());
  for (const auto& [known, entry] : interfaces_) names.emplace_back(known);
  throw Mistake(value.line, "no interface is named {}; {}", quote(name), suggest(name, names));
}

const Interface* Network::attached_to(const std::string& vrf, const IpAddress& address) const {
  const auto after = outermost_.upper_bound({vrf, address.family(), IpPrefix::host(address)});
  if (after == outermost_.begin()) return nullptr;
  const auto& [subnet, owner] = *std::prev(after);
  const bool holds = owner->interface.vrf == vrf && std::get<IpPrefix>(subnet).contains(address);
  return holds ? &owner->interface : nullptr;
}

bool Network::has_subnet(const std::string& vrf, const IpPrefix& subnet) const {
  return subnets_.contains({vrf, subnet.address.family(), subnet});
}

bool Network::is_shared(const std::string& vrf, const IpPrefix& subnet) const {
  return shared_.contains({vrf, subnet.address.family(), subnet});
}

bool Network::is_shared(const Interface& interface, const IpAddress& address) const {
  return std::ranges::any_of(interface.addresses, [&](const IpPrefix& own) {
    return own.contains(address) && is_shared(interface.vrf, own.network());
  });
}

bool Network::is_local(const Interface& interface, const IpAddress& address) const {
  return local_.contains({&interface, address});
}

void Network::require_vrf(const std::string& vrf, uint32_t line) const {
  if (vrf.empty() || vrfs_.contains(vrf)) return;
  const std::vector<std::string_view> names(vrfs_.begin(), vrfs_.end());
  throw Mistake(line, "no interface is in VRF '{}'; {}", vrf, suggest(vrf, names));
}

}  // namespace ipoib::config
