#include "control/services/services.hpp"

#include <algorithm>

namespace ipoib {
namespace {

// A request goes to several servers, and the ring of injections must not overflow.
constexpr unsigned service_punt_batch = 16;

template <typename Service>
void add_missing(std::list<Service>& running, const auto& wanted, Context& context,
                 Topology& topology) {
  for (const auto& settings : wanted) {
    if (std::ranges::count(running, settings, &Service::settings) != 0) continue;
    running.emplace_back(context, topology, settings);
  }
}

const auto& wanted_like(const ProxyArp& /*service*/, const config::Config& config) {
  return config.proxy_arp;
}
const auto& wanted_like(const Relay& /*service*/, const config::Config& config) {
  return config.dhcp_relays;
}
const auto& wanted_like(const MulticastProxy& /*service*/, const config::Config& config) {
  return config.multicast_proxies;
}

}  // namespace

// The workers let go of a service before it is destroyed.
void Services::remove_if(const auto& is_unwanted) {
  const auto take_from = [&](auto& running) {
    std::remove_reference_t<decltype(running)> taken;
    for (auto next = running.begin(); next != running.end();) {
      const auto service = next++;
      if (is_unwanted(*service)) taken.splice(taken.end(), running, service);
    }
    return taken;
  };
  const auto subnets = take_from(proxy_arps_);
  const auto relays = take_from(relays_);
  const auto proxies = take_from(multicast_proxies_);
  if (!subnets.empty() || !relays.empty() || !proxies.empty()) assign_roles();
}

Services::Services(Context& context, Topology& topology) : context_(context), topology_(topology) {
  topology_.add_observer(*this);
}

Services::~Services() {
  remove_if([](const auto&) { return true; });
  topology_.remove_observer(*this);
}

void Services::before_removing(const Interface& interface) {
  remove_if([&](const auto& service) { return service.uses(interface); });
}

void Services::apply(const config::Config& config) {
  remove_if([&](const auto& service) {
    return std::ranges::count(wanted_like(service, config), service.settings()) == 0;
  });
  add_missing(proxy_arps_, config.proxy_arp, context_, topology_);
  add_missing(relays_, config.dhcp_relays, context_, topology_);
  add_missing(multicast_proxies_, config.multicast_proxies, context_, topology_);
  assign_roles();
}

void Services::assign_roles() {
  roles_ = {};
  for (const Topology::Member& member : topology_.members()) {
    Interface& interface = *member.interface;
    const auto user_among = [&](auto& running) {
      const auto found =
          std::ranges::find_if(running, [&](const auto& one) { return one.uses(interface); });
      return found == running.end() ? nullptr : &*found;
    };
    const Roles& roles = roles_[interface.id()] = {user_among(proxy_arps_), user_among(relays_),
                                                   user_among(multicast_proxies_)};
    ServiceView view{.relays_dhcp = roles.relay != nullptr};
    view.hears_dhcp_replies = std::ranges::any_of(
        relays_, [&](const Relay& relay) { return relay.interface().vrf() == interface.vrf(); });
    fabric::AllMulticast all_multicast;
    if (roles.proxy_arp != nullptr) {
      view.partner = roles.proxy_arp->partner_of(interface).id();
      all_multicast.solicitations = roles.proxy_arp->has_ipv6();
    }
    if (roles.multicast_proxy != nullptr) {
      view.multicast = &roles.multicast_proxy->routes();
      all_multicast.routable = roles.multicast_proxy->is_downstream(interface);
    }
    interface.set_services(view);
    if (member.ipoib != nullptr) {
      member.ipoib->set_all_multicast(all_multicast);
    } else if (all_multicast != fabric::AllMulticast{}) {
      member.ethernet->nic().port().hear_all_groups();
    }
  }
}

void Services::advance() {
  for (ProxyArp& subnet : proxy_arps_) subnet.advance();
  for (MulticastProxy& proxy : multicast_proxies_) proxy.advance();
}

services::SavedServices Services::save(const Interface& interface) const {
  const Roles& roles = roles_[interface.id()];
  services::SavedServices saved;
  if (roles.proxy_arp != nullptr)
    saved.hosts = roles.proxy_arp->proxy().save(interface.link_type());
  if (roles.multicast_proxy == nullptr) return saved;
  for (const MulticastProxy::Downstream& link : roles.multicast_proxy->downstream()) {
    if (&link.interface != &interface) continue;
    saved.queriers.at(size_t(link.family)) = link.querier.save(context_.now());
  }
  return saved;
}

void Services::inherit(const Interface& interface, services::SavedServices saved) {
  const Roles& roles = roles_[interface.id()];
  if (roles.proxy_arp != nullptr) {
    roles.proxy_arp->proxy().inherit(interface.link_type(), std::move(saved.hosts));
  }
  if (roles.multicast_proxy == nullptr) return;
  for (MulticastProxy::Downstream& link : roles.multicast_proxy->downstream()) {
    if (&link.interface != &interface) continue;
    link.querier.inherit(saved.queriers.at(size_t(link.family)), context_.now());
  }
}

bool Services::read_punts(PuntRings& rings) {
  const auto read = [this](auto& ring, const auto& handle) {
    return ring.drain(service_punt_batch, [&](const auto& copy) {
      const Interface* interface = topology_.find(copy.interface);
      interface != nullptr ? handle(*interface, Bytes(copy.bytes).first(copy.length))
                           : context_.drops().count(Drop::shutdown);
    });
  };
  const bool more_dhcp =
      read(rings.dhcp_messages, [this](const Interface& on, Bytes packet) { on_dhcp(on, packet); });
  return read(rings.membership_messages,
              [this](const Interface& on, Bytes packet) {
                MulticastProxy* proxy = roles_[on.id()].multicast_proxy;
                proxy != nullptr ? proxy->on_message(on, packet)
                                 : context_.drops().count(Drop::shutdown);
              }) ||
         more_dhcp;
}

void Services::on_dhcp(const Interface& interface, Bytes packet) {
  const auto message = DhcpMessage::parse(packet);
  if (!message) return context_.drops().count_on(interface.id(), Drop::bad_dhcp_message);
  if (message->header.operation == DhcpHeader::request) {
    Relay* relay = roles_[interface.id()].relay;
    return relay != nullptr ? relay->on_request(*message) : context_.drops().count(Drop::shutdown);
  }
  const IpAddress agent = IpAddress::v4(message->header.relay_address);
  // Two interfaces that share a subnet may have the same address, and the client may be on either.
  bool is_ours = false;
  for (Relay& relay : relays_) {
    if (relay.interface().vrf() != interface.vrf() || !relay.interface().resolver().owns(agent)) {
      continue;
    }
    relay.on_reply(*message, source_of(packet), interface);
    is_ours = true;
  }
  if (!is_ours) context_.drops().count_on(interface.id(), Drop::dhcp_stray_reply);
}

void Services::on_neighbour_message(const Interface& interface, const NeighbourMessage& message) {
  if (ProxyArp* subnet = roles_[interface.id()].proxy_arp) {
    subnet->on_message(interface, message);
  }
}

void Services::on_unresolved(Interface& interface, const IpAddress& destination) {
  if (ProxyArp* subnet = roles_[interface.id()].proxy_arp) {
    subnet->on_unresolved(interface, destination);
  }
}

}  // namespace ipoib
