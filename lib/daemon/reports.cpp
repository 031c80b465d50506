#include "daemon/reports.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "daemon/checkup.hpp"
#include "daemon/traffic.hpp"

namespace ipoib {
namespace {

using api::Json;
using Member = Topology::Member;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

int64_t whole_seconds(Duration duration) { return duration / 1s; }

std::string problem_of(const Member& member) {
  const Interface& interface = *member.interface;
  if (!interface.is_enabled()) return "set down on the host: use `ip link set up`";
  std::string problem = interface.obstacle();
  for (const auto& [address, claimant] : interface.conflicts()) {
    if (problem.empty())
      problem = fmt::format("{} is also claimed by {}", address, to_string(claimant));
  }
  return problem.empty() && member.ipoib() != nullptr ? member.ipoib()->fallback() : problem;
}

Json interface_row(Crew& crew, const Member& member) {
  const Interface& interface = *member.interface;
  const Exit exit = link_exit(interface.id());
  Json addresses = Json::array();
  for (const IpPrefix& address : interface.addresses()) addresses.push_back(to_string(address));
  Json row{{"name", interface.name()},
           {"type", member.ipoib() != nullptr ? "infiniband" : "ethernet"},
           {"device", interface.device()}};
  if (member.ipoib() != nullptr) {
    row["pkey"] = to_string(member.ipoib()->pkey());
    row["mode"] = member.ipoib()->is_connected() ? "connected" : "datagram";
  }
  if (member.ethernet() != nullptr && member.ethernet()->vlan())
    row["vlan"] = *member.ethernet()->vlan();
  if (!interface.vrf().empty()) row["vrf"] = interface.vrf();
  row["state"] = interface.is_up() ? "up" : "down";
  row["mtu"] = interface.mtu();
  row["host"] = member.host ? Json(name_of(member.host->kind())) : Json();
  if (member.shared) row["host"] = "shared";
  row["rx_packets"] = received_from(crew, exit).packets;
  row["tx_packets"] = sent_to(crew, exit).packets;
  row["addresses"] = std::move(addresses);
  row["problem"] = text_or_null(problem_of(member));
  return row;
}

Json port_row(const HcaPort& port) {
  constexpr std::array states{"down", "no subnet manager", "active"};
  const hca::PortStatus& status = port.status();
  return {{"port", port.name()},
          {"guid", to_string(port.identity().port_guid)},
          {"state", port.is_open() ? states.at(size_t(status.state)) : "absent"},
          {"lid", uint16_t(status.lid)},
          {"sm_lid", uint16_t(status.sm_lid)},
          {"mtu", status.mtu},
          {"gbps", status.megabits_per_second / 1000},
          {"sa", port.is_open() ? Json(to_string(port.sa().state())) : Json()},
          {"sa_requests", port.is_open() ? port.sa().counters().requests : 0}};
}

Json status(Engine& engine) {
  Json interfaces = Json::array();
  for (const Member& member : engine.topology().members()) {
    interfaces.push_back(interface_row(engine.core().crew, member));
  }
  Json ports = Json::array();
  for (const HcaPort& port : engine.topology().hca_ports()) ports.push_back(port_row(port));
  return {{"version", IPOIB_VERSION},
          {"uptime_seconds", whole_seconds(engine.core().now - engine.started())},
          {"workers", engine.core().crew.size()},
          {"draining", engine.core().draining},
          {"interfaces", std::move(interfaces)},
          {"infiniband_ports", std::move(ports)}};
}

Json neighbours(Engine& engine) {
  Json rows = Json::array();
  for (const Member& member : engine.topology().members()) {
    const Interface& interface = *member.interface;
    for (const neighbour::Neighbour& known : interface.neighbours()) {
      const NextHop hop = interface.next_hops().find(known.ip);
      Json row{{"interface", interface.name()},
               {"address", to_string(known.ip)},
               {"state", to_string(known.state)},
               {"age_seconds", whole_seconds(known.age)},
               {"mtu", hop.mtu() > 1 ? Json(hop.mtu()) : Json()}};
      if (const auto* link = known.link ? std::get_if<IpoibAddress>(&*known.link) : nullptr) {
        const IpoibInterface::Link* open = member.ipoib()->link();
        const PathRecord* path = open != nullptr ? open->peers.paths().find(link->gid) : nullptr;
        row["gid"] = to_string(link->gid);
        row["qpn"] = to_string(link->qpn);
        row["lid"] = path != nullptr ? Json(uint16_t(path->dlid)) : Json();
        row["worker"] = known.worker;
      } else if (known.link) {
        row["mac"] = to_string(*known.link);
      }
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

// The rows of every InfiniBand interface whose port is open.
Json rows_of_links(Engine& engine, const auto& list, const auto& describe) {
  Json rows = Json::array();
  for (const Member& member : engine.topology().members()) {
    if (member.ipoib() == nullptr || member.ipoib()->link() == nullptr) continue;
    for (const auto& item : list(*member.ipoib()->link())) {
      describe(item, rows.emplace_back(Json{{"interface", member.interface->name()}}));
    }
  }
  return rows;
}

void describe_record(const auto& record, Json& row) {
  row["sl"] = record.sl;
  row["mtu"] = mtu_bytes(record.mtu.code);
  row["gbps"] = rate_mbps(record.rate.code) / 1000.0;
}

Json paths(Engine& engine) {
  return rows_of_links(
      engine, [](const IpoibInterface::Link& link) { return link.peers.paths().list(); },
      [](const fabric::PathInfo& path, Json& row) {
        row["gid"] = to_string(path.gid);
        row["state"] = to_string(path.state);
        row["lid"] = path.record ? Json(uint16_t(path.record->dlid)) : Json();
        if (path.record) describe_record(*path.record, row);
        row["problem"] = text_or_null(path.last_failure);
      });
}

Json groups(Engine& engine) {
  return rows_of_links(
      engine, [](const IpoibInterface::Link& link) { return link.multicast.groups().list(); },
      [](const fabric::GroupInfo& group, Json& row) {
        row["mgid"] = to_string(group.mgid);
        row["role"] = to_string(group.role);
        row["state"] = to_string(group.state);
        row["mlid"] =
            group.record ? Json(fmt::format("{:#x}", uint16_t(group.record->mlid))) : Json();
        if (group.record) describe_record(*group.record, row);
        row["problem"] = text_or_null(group.last_failure);
      });
}

Json connections(Engine& engine) {
  return rows_of_links(
      engine,
      [](const IpoibInterface::Link& link) {
        return link.connected ? link.connected->list() : std::vector<ConnectedMode::Row>{};
      },
      [&](const ConnectedMode::Row& connection, Json& row) {
        const fabric::ConnectionInfo& info = connection.info;
        row["gid"] = to_string(info.peer.gid);
        row["direction"] = to_string(info.direction);
        row["state"] = to_string(info.state);
        row["local_qpn"] = to_string(info.local_qpn);
        row["remote_qpn"] = to_string(info.remote_qpn);
        row["worker"] = connection.worker ? Json(*connection.worker) : Json();
        row["mtu"] =
            info.largest_message > 0 ? Json(info.largest_message - sizeof(IpoibHeader)) : Json();
        row["age_seconds"] = whole_seconds(engine.core().now - info.since);
        row["problem"] = text_or_null(info.last_failure);
      });
}

Json routes(Engine& engine) {
  constexpr std::array sources{"file", "kernel", "file", "kernel", "file", "proxy_arp"};
  Json rows = Json::array();
  for (const auto& [name, vrf] : engine.topology().vrfs()) {
    for (const auto& [prefix, candidates] : vrf.routes()) {
      if (best_of(candidates) == nullptr) continue;
      const Route& route = *best_of(candidates);
      Json via = Json::array();
      Json interfaces = Json::array();
      for (const RouteHop& hop : route.via ? route.via->hops() : std::vector<RouteHop>{}) {
        if (hop.router) via.push_back(to_string(*hop.router));
        interfaces.push_back(hop.interface->name());
      }
      rows.push_back({{"vrf", text_or_null(name)},
                      {"to", to_string(prefix)},
                      {"type", name_of(route.target().kind())},
                      {"via", std::move(via)},
                      {"interfaces", std::move(interfaces)},
                      {"metric", route.metric},
                      {"source", sources.at(size_t(route.source))}});
    }
  }
  return rows;
}

Json proxied_hosts(Engine& engine) {
  Json rows = Json::array();
  for (const SharedSubnet& subnet : engine.services().shared_subnets()) {
    for (const auto& [ip, host] : subnet.proxy().hosts()) {
      rows.push_back({{"address", to_string(ip)},
                      {"interface", subnet.on(host.side).name()},
                      {"age_seconds", whole_seconds(engine.core().now - host.heard)}});
    }
  }
  return rows;
}

Json dhcp_relays(Engine& engine) {
  Json rows = Json::array();
  for (const Relay& relay : engine.services().relays()) {
    Json servers = Json::array();
    for (const IpAddress& server : relay.settings().servers) servers.push_back(to_string(server));
    rows.push_back({{"interface", relay.interface().name()},
                    {"servers", std::move(servers)},
                    {"requests", relay.agent().requests()},
                    {"replies", relay.agent().replies()}});
  }
  return rows;
}

Json service_tables(Engine& engine) {
  Json links = Json::array();
  Json listeners = Json::array();
  for (const MulticastProxy& proxy : engine.services().multicast_proxies()) {
    for (const MulticastProxy::Downstream& link : proxy.downstream()) {
      const auto querier = link.querier.elected();
      links.push_back({{"interface", link.interface.name()},
                       {"protocol", link.family == Family::ipv4 ? "IGMP" : "MLD"},
                       {"upstream", proxy.settings().upstream},
                       {"querier", querier ? Json(to_string(*querier)) : Json()},
                       {"forwarding", link.forwards}});
      for (const auto& [channel, lapses] : link.querier.channels()) {
        const auto& [group, source] = channel;
        listeners.push_back({{"interface", link.interface.name()},
                             {"group", to_string(group)},
                             {"source", source.is_unspecified() ? "any" : to_string(source)},
                             {"seconds_left", whole_seconds(lapses - engine.core().now)}});
      }
    }
  }
  return {{"proxied_hosts", proxied_hosts(engine)},
          {"dhcp_relays", dhcp_relays(engine)},
          {"multicast_links", std::move(links)},
          {"multicast_listeners", std::move(listeners)}};
}

Json drops(Engine& engine) {
  Json rows = Json::array();
  const auto add = [&](std::string_view reason, uint64_t packets, std::string_view meaning) {
    if (packets != 0)
      rows.push_back({{"reason", reason}, {"packets", packets}, {"meaning", meaning}});
  };
  for (size_t i = 0; i < drop_reason_count; ++i) {
    add(name_of(Drop(i)), engine.dropped(Drop(i)), meaning_of(Drop(i)));
  }
  return rows;
}

Json rules(Engine& engine) {
  Json rows = Json::array();
  for (const policy::Policy::Hits& rule : engine.policy().hits()) {
    rows.push_back({{"name", rule.name},
                    {"action", rule.action},
                    {"packets", rule.packets},
                    {"bytes", rule.bytes},
                    {"dropped", rule.dropped}});
  }
  return rows;
}

Json workers(Engine& engine) {
  Crew& crew = engine.core().crew;
  const Duration uptime = std::max<Duration>(engine.core().now - engine.started(), 1ms);
  Json rows = Json::array();
  for (size_t i = 0; i < crew.size(); ++i) {
    const Worker& worker = crew[i];
    const double idle = std::min(1.0, 1.0 * crew.meter_of(i).idle_time().count() / uptime.count());
    const double burst = 1.0 * worker.packets() / std::max<uint64_t>(worker.bursts(), 1);
    rows.push_back({{"worker", i},
                    {"lcore", crew.lcore_of(i)},
                    {"packets", worker.packets()},
                    {"packets_per_burst", std::round(burst * 10) / 10},
                    {"busy_percent", std::round((1 - idle) * 1000) / 10}});
  }
  return rows;
}

// From two of these, `status --watch` works out rates.
Json counters(Engine& engine) {
  const Crew& crew = engine.core().crew;
  Json interfaces = Json::array();
  for (const Member& member : engine.topology().members()) {
    const TrafficTotal received = received_from(crew, link_exit(member.id));
    const TrafficTotal sent = sent_to(crew, link_exit(member.id));
    interfaces.push_back({{"name", member.interface->name()},
                          {"state", member.interface->is_up() ? "up" : "down"},
                          {"rx_packets", received.packets},
                          {"rx_bytes", received.bytes},
                          {"tx_packets", sent.packets},
                          {"tx_bytes", sent.bytes},
                          {"problem", text_or_null(problem_of(member))}});
  }
  Json loads = Json::array();
  for (size_t i = 0; i < crew.size(); ++i) {
    loads.push_back({{"worker", i},
                     {"lcore", crew.lcore_of(i)},
                     {"packets", crew[i].packets()},
                     {"bursts", crew[i].bursts()},
                     {"idle_nanoseconds", crew.meter_of(i).idle_time() / 1ns}});
  }
  // Not the engine's time, which is up to a tick old.
  return {{"nanoseconds", Clock::now().time_since_epoch() / 1ns},
          {"uptime_seconds", whole_seconds(engine.core().now - engine.started())},
          {"draining", engine.core().draining},
          {"interfaces", std::move(interfaces)},
          {"workers", std::move(loads)},
          {"drops", drops(engine)}};
}

Json doctor_findings(Engine& engine) { return examine(engine).to_json(); }

}  // namespace

Json report(Engine& engine, std::string_view command) {
  using Report = std::pair<std::string_view, Json (*)(Engine&)>;
  constexpr std::array reports{Report{"status", status},
                               Report{"neighbours", neighbours},
                               Report{"paths", paths},
                               Report{"groups", groups},
                               Report{"routes", routes},
                               Report{"rules", rules},
                               Report{"drops", drops},
                               Report{"workers", workers},
                               Report{"connections", connections},
                               Report{"services", service_tables},
                               Report{"counters", counters},
                               Report{"doctor", doctor_findings}};
  for (const auto& [name, make] : reports) {
    if (name == command) return make(engine);
  }
  throw Error("this daemon has no command `{}`: see dpdk-ipoib-ctl --help", command);
}

}  // namespace ipoib
