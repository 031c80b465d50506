#include "infiniband/adapters.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace ipoib {
namespace {

std::optional<IpPrefix> first_address(const config::Interface& interface, Family family) {
  for (const IpPrefix& address : interface.addresses) {
    if (address.address.family() == family) return address;
  }
  return std::nullopt;
}

hca::soft::HostSpec host_beside(const config::InfinibandInterface& gateway, uint32_t number) {
  hca::soft::HostSpec host{.pkey = gateway.pkey,
                           .connected_mode = gateway.mode == config::Mode::connected};
  if (const auto own = first_address(gateway, Family::ipv4)) {
    host.ipv4 = {own->address.plus(number), own->length};
    host.ipv4_gateway = own->address;
  }
  if (const auto own = first_address(gateway, Family::ipv6)) {
    host.ipv6 = {own->address.plus(number), own->length};
    host.ipv6_gateway = own->address;
  }
  return host;
}

// Of several with one address, only the first is there.
auto hosts_beside(std::span<const config::InfinibandInterface> gateways) {
  std::map<Pkey, std::vector<hca::soft::HostSpec>> hosts;
  std::set<std::pair<Pkey, IpAddress>> taken;
  for (const config::InfinibandInterface& gateway : gateways) {
    const auto take = [&](const std::optional<IpPrefix>& own) {
      return !own || taken.emplace(gateway.pkey, own->address).second;
    };
    for (uint32_t number = 1; number <= gateway.embedded_hosts; ++number) {
      const hca::soft::HostSpec host = host_beside(gateway, number);
      if (take(host.ipv4) && take(host.ipv6)) hosts[gateway.pkey].push_back(host);
    }
  }
  return hosts;
}

}  // namespace

hca::soft::Fabric& Adapters::embedded() {
  if (!embedded_) {
    embedded_ =
        std::make_unique<hca::soft::Fabric>(hca::soft::Options{.share_solicited_node_mlids = true});
  }
  return *embedded_;
}

void Adapters::prepare(const config::InfinibandInterface& interface) {
  if (!interface.selector.is_embedded()) return;
  if (partitions_.insert(interface.pkey).second) embedded().add_partition({interface.pkey});
}

void Adapters::follow(std::span<const config::InfinibandInterface> interfaces) {
  const auto all_wanted = hosts_beside(interfaces);
  for (const auto& [pkey, wanted] : all_wanted) hosts_[pkey];
  for (auto& [pkey, hosts] : hosts_) {
    const auto found = all_wanted.find(pkey);
    std::vector<hca::soft::HostSpec> wanted;
    if (found != all_wanted.end()) wanted = found->second;
    const hca::soft::HostSpec idle{.pkey = pkey};
    wanted.resize(std::max(wanted.size(), hosts.size()), idle);
    // One may take another's address, so all give theirs up first.
    for (size_t i = 0; i < hosts.size(); ++i) {
      if (hosts[i].spec != wanted[i]) embedded().readdress_host(hosts[i].index, idle);
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (i == hosts.size()) hosts.push_back({embedded().add_host(wanted[i]), wanted[i]});
      if (std::exchange(hosts[i].spec, wanted[i]) == wanted[i]) continue;
      embedded().readdress_host(hosts[i].index, wanted[i]);
    }
  }
}

void Adapters::step(Instant now) {
  if (embedded_) embedded_->advance(now);
}

hca::Provider& Adapters::provider_of(const std::string& device) {
  if (config::is_embedded_device(device) || embedded_guids_.contains(device)) return embedded();
  return verbs_;
}

hca::Identity Adapters::find(const hca::Selector& selector) {
  hca::Identity port = provider_of(selector.device).find(selector);
  if (config::is_embedded_device(port.device)) embedded_guids_.insert(to_string(port.port_guid));
  return port;
}

std::unique_ptr<hca::Hca> Adapters::open(const hca::Identity& port) {
  return provider_of(port.device).open(port);
}

std::unique_ptr<hca::OverrunCounter> Adapters::count_overruns(const hca::Identity& port) {
  return provider_of(port.device).count_overruns(port);
}

}  // namespace ipoib
