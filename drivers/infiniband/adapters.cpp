#include "infiniband/adapters.hpp"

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
  for (uint32_t number = 1; number <= interface.embedded_hosts; ++number) {
    const hca::soft::HostSpec host = host_beside(interface, number);
    if (hosts_.emplace(host.pkey, host.ipv4, host.ipv6).second) embedded().add_host(host);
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
