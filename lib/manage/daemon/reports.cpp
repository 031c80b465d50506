#include "manage/daemon/reports.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "manage/api/commands.hpp"
#include "manage/doctor/running_engine.hpp"

namespace ipoib {
namespace {

using api::Json;
using Member = Topology::Member;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

int64_t whole_seconds(Duration duration) { return duration / 1s; }

std::string problem_of(const Member& member) {
  const Interface& interface = *member.interface;
  if (!interface.is_enabled()) return interface.diagnose_disabled().text();
  if (std::string obstacle = interface.obstacle(); !obstacle.empty()) return obstacle;
  if (const auto conflicts = interface.conflicts(); !conflicts.empty()) {
    return diagnose_conflict(conflicts.begin()->first, conflicts.begin()->second).text();
  }
  const auto fallback = member.ipoib ? member.ipoib->fallback() : std::nullopt;
  return fallback ? fallback->text() : "";
}

Json interface_row(const InterfaceCounters& counters, const Member& member) {
  const Interface& interface = *member.interface;
  const Exit exit = link_exit(interface.id());
  Json addresses = Json::array();
  for (const IpPrefix& address : interface.addresses()) addresses.push_back(to_string(address));
  Json row{{"name", interface.name()},
           {"type", member.ipoib != nullptr ? "infiniband" : "ethernet"},
           {"device", interface.device()}};
  if (member.ipoib != nullptr) {
    row["pkey"] = to_string(member.ipoib->pkey());
    row["mode"] = member.ipoib->is_connected() ? "connected" : "datagram";
  }
  if (member.ethernet != nullptr && member.ethernet->vlan()) row["vlan"] = *member.ethernet->vlan();
  if (!interface.vrf().empty()) row["vrf"] = interface.vrf();
  row["state"] = interface.is_up() ? "up" : "down";
  row["mtu"] = interface.mtu();
  row["host"] = member.host ? Json(name_of(member.host->kind())) : Json();
  if (member.shared) row["host"] = "shared";
  row["rx_packets"] = counters.received(exit).packets;
  row["tx_packets"] = counters.sent(exit).packets;
  row["addresses"] = std::move(addresses);
  row["problem"] = text_or_null(problem_of(member));
  return row;
}

Json port_row(const HcaPort& port) {
  constexpr std::array states{"down", "no subnet manager", "active", "testing"};
  const hca::PortStatus& status = port.status();
  return {
      {"port", port.name()},
      {"guid", port.identity().is_awaited ? Json() : Json(to_string(port.identity().port_guid))},
      {"state", port.is_open() ? states.at(size_t(status.state)) : "absent"},
      {"lid", uint16_t(status.lid)},
      {"sm_lid", uint16_t(status.sm_lid)},
      {"mtu", status.mtu},
      {"gbps", status.megabits_per_second / 1000.0},
      {"queues", port.is_open() ? Json(name_of(port.queues().style().backend)) : Json()},
      {"sa", port.is_open() ? Json(to_string(port.sa().state())) : Json()},
      {"sa_requests", port.sa_requests()}};
}

Json status(Engine& engine) {
  Json interfaces = Json::array();
  for (const Member& member : engine.topology().members()) {
    interfaces.push_back(interface_row(engine.counters(), member));
  }
  Json ports = Json::array();
  for (const HcaPort& port : engine.topology().hca_ports()) ports.push_back(port_row(port));
  return {{"version", IPOIB_VERSION},
          {"uptime_seconds", whole_seconds(engine.context().now() - engine.started())},
          {"workers", engine.context().workers().size()},
          {"draining", engine.topology().is_draining()},
          {"interfaces", std::move(interfaces)},
          {"infiniband_ports", std::move(ports)}};
}

// A row for each item, made later. So `describe` must not look at the engine.
template <typename Item>
Report table_of(std::vector<Item> items, const auto& describe) {
  return [all = std::move(items), describe] {
    Json rows = Json::array();
    for (const Item& item : all) describe(item, rows.emplace_back(Json::object()));
    return rows;
  };
}

struct NeighbourRow {
  std::string interface;
  neighbour::Neighbour known;
  uint16_t mtu = 0;
  std::optional<Lid> lid;
};

Report neighbours(Engine& engine) {
  std::vector<NeighbourRow> items;
  for (const Member& member : engine.topology().members()) {
    const Interface& interface = *member.interface;
    for (const neighbour::Neighbour& known : interface.neighbours()) {
      NeighbourRow& item = items.emplace_back(
          NeighbourRow{interface.name(), known, interface.next_hops().find(known.ip).mtu()});
      const auto* link = known.link ? std::get_if<IpoibAddress>(&*known.link) : nullptr;
      if (link == nullptr || member.ipoib->link() == nullptr) continue;
      const PathRecord* path = member.ipoib->link()->peers.paths().find(link->gid);
      if (path != nullptr) item.lid = path->dlid;
    }
  }
  return table_of(std::move(items), [](const NeighbourRow& item, Json& row) {
    const neighbour::Neighbour& known = item.known;
    row = {{"interface", item.interface},
           {"address", to_string(known.ip)},
           {"state", to_string(known.state)},
           {"age_seconds", whole_seconds(known.age)},
           {"mtu", item.mtu > 1 ? Json(item.mtu) : Json()}};
    if (const auto* link = known.link ? std::get_if<IpoibAddress>(&*known.link) : nullptr) {
      row["gid"] = to_string(link->gid);
      row["qpn"] = to_string(link->qpn);
      row["lid"] = item.lid ? Json(uint16_t(*item.lid)) : Json();
      row["worker"] = known.worker;
    } else if (known.link) {
      row["mac"] = to_string(*known.link);
    }
  });
}

// The rows of every InfiniBand interface whose port is open.
Report rows_of_links(Engine& engine, const auto& list, const auto& describe) {
  using Item = typename decltype(list(std::declval<IpoibInterface::Link&>()))::value_type;
  std::vector<std::pair<std::string, Item>> items;
  for (const Member& member : engine.topology().members()) {
    if (member.ipoib == nullptr || member.ipoib->link() == nullptr) continue;
    for (Item& item : list(*member.ipoib->link())) {
      items.emplace_back(member.interface->name(), std::move(item));
    }
  }
  return table_of(std::move(items), [describe](const auto& item, Json& row) {
    row["interface"] = item.first;
    describe(item.second, row);
  });
}

void describe_record(const auto& record, Json& row) {
  row["sl"] = record.sl;
  row["mtu"] = mtu_bytes(record.mtu.code);
  row["gbps"] = rate_mbps(record.rate.code) / 1000.0;
}

Report paths(Engine& engine) {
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

Report groups(Engine& engine) {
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

Report connections(Engine& engine) {
  return rows_of_links(
      engine,
      [](const IpoibInterface::Link& link) {
        return link.connected ? link.connected->list() : std::vector<ConnectedMode::Row>{};
      },
      [now = engine.context().now()](const ConnectedMode::Row& connection, Json& row) {
        const fabric::ConnectionInfo& info = connection.info;
        row["gid"] = to_string(info.peer.gid);
        row["direction"] = to_string(info.direction);
        row["state"] = to_string(info.state);
        row["local_qpn"] = to_string(info.local_qpn);
        row["remote_qpn"] = to_string(info.remote_qpn);
        row["worker"] = connection.worker ? Json(*connection.worker) : Json();
        row["mtu"] =
            info.largest_message > 0 ? Json(info.largest_message - sizeof(IpoibHeader)) : Json();
        row["age_seconds"] = whole_seconds(now - info.since);
        row["problem"] = text_or_null(info.last_failure);
      });
}

struct RouteRow {
  struct Hops {
    Json via = Json::array();
    Json interfaces = Json::array();
  };

  std::string vrf;
  IpPrefix to;
  FibEntry::Kind kind;
  uint32_t metric;
  RouteSource source;
  std::shared_ptr<const Hops> hops;
};

std::shared_ptr<const RouteRow::Hops> hops_of(const Route& route) {
  auto hops = std::make_shared<RouteRow::Hops>();
  for (const RouteHop& hop : route.via ? route.via->hops() : std::vector<RouteHop>{}) {
    if (hop.router) hops->via.push_back(to_string(*hop.router));
    hops->interfaces.push_back(hop.interface->name());
  }
  return hops;
}

Report routes(Engine& engine) {
  std::vector<RouteRow> items;
  std::map<const NextHopGroups::Group*, std::shared_ptr<const RouteRow::Hops>> described;
  for (const auto& [name, vrf] : engine.topology().vrfs()) {
    for (const auto& [prefix, candidates] : vrf.routes()) {
      const Route* route = best_of(candidates);
      if (route == nullptr) continue;
      auto& hops = described[route->via.get()];
      if (!hops) hops = hops_of(*route);
      items.push_back({name, prefix, route->target().kind(), route->metric, route->source, hops});
    }
  }
  return table_of(std::move(items), [](const RouteRow& route, Json& row) {
    constexpr std::array sources{"file", "kernel", "file", "kernel", "file", "proxy_arp"};
    row = {{"vrf", text_or_null(route.vrf)},
           {"to", to_string(route.to)},
           {"type", name_of(route.kind)},
           {"via", route.hops->via},
           {"interfaces", route.hops->interfaces},
           {"metric", route.metric},
           {"source", sources.at(size_t(route.source))}};
  });
}

Json proxied_hosts(Engine& engine) {
  Json rows = Json::array();
  for (const ProxyArp& subnet : engine.services().proxy_arps()) {
    for (const auto& [ip, host] : subnet.proxy().hosts()) {
      rows.push_back({{"address", to_string(ip)},
                      {"interface", subnet.on(host.side).name()},
                      {"age_seconds", whole_seconds(engine.context().now() - host.heard)}});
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
                             {"seconds_left", whole_seconds(lapses - engine.context().now())}});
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
  for (size_t i = 0; i < drop_reason_count; ++i) {
    const auto reason = Drop(i);
    Json interfaces = Json::object();
    for (const Member& member : engine.topology().members()) {
      const uint64_t own = engine.counters().dropped(member.id, reason);
      if (own != 0) interfaces[member.interface->name()] = own;
    }
    // Read last, since the workers go on and the parts must not exceed it.
    const uint64_t packets = engine.dropped(reason);
    if (packets == 0) continue;
    rows.push_back({{"reason", name_of(reason)},
                    {"packets", packets},
                    {"meaning", meaning_of(reason)},
                    {"interfaces", std::move(interfaces)}});
  }
  return rows;
}

Report rules(Engine& engine) {
  return table_of(engine.policy().hits(), [](const policy::Policy::Hits& rule, Json& row) {
    row = {{"name", rule.name},
           {"action", rule.action},
           {"packets", rule.packets},
           {"bytes", rule.bytes},
           {"dropped", rule.dropped}};
  });
}

Json workers(Engine& engine) {
  Workers& workers = engine.context().workers();
  const Duration uptime = std::max<Duration>(engine.context().now() - engine.started(), 1ms);
  Json rows = Json::array();
  for (size_t i = 0; i < workers.size(); ++i) {
    const Worker& worker = workers[i];
    const double idle =
        std::min(1.0, 1.0 * workers.meter_of(i).idle_time().count() / uptime.count());
    const double burst = 1.0 * worker.packets() / std::max<uint64_t>(worker.bursts(), 1);
    rows.push_back({{"worker", i},
                    {"lcore", workers.lcore_of(i)},
                    {"packets", worker.packets()},
                    {"packets_per_burst", std::round(burst * 10) / 10},
                    {"busy_percent", std::round((1 - idle) * 1000) / 10}});
  }
  return rows;
}

// From two of these, `status --watch` works out rates.
Json counters(Engine& engine) {
  const Workers& workers = engine.context().workers();
  Json interfaces = Json::array();
  for (const Member& member : engine.topology().members()) {
    const TrafficTotal received = engine.counters().received(link_exit(member.id));
    const TrafficTotal sent = engine.counters().sent(link_exit(member.id));
    interfaces.push_back({{"name", member.interface->name()},
                          {"state", member.interface->is_up() ? "up" : "down"},
                          {"rx_packets", received.packets},
                          {"rx_bytes", received.bytes},
                          {"tx_packets", sent.packets},
                          {"tx_bytes", sent.bytes},
                          {"problem", text_or_null(problem_of(member))}});
  }
  Json loads = Json::array();
  for (size_t i = 0; i < workers.size(); ++i) {
    loads.push_back({{"worker", i},
                     {"lcore", workers.lcore_of(i)},
                     {"packets", workers[i].packets()},
                     {"bursts", workers[i].bursts()},
                     {"idle_nanoseconds", workers.meter_of(i).idle_time() / 1ns}});
  }
  // Not the engine's time, which is up to a tick old.
  return {{"nanoseconds", Clock::now().time_since_epoch() / 1ns},
          {"uptime_seconds", whole_seconds(engine.context().now() - engine.started())},
          {"draining", engine.topology().is_draining()},
          {"interfaces", std::move(interfaces)},
          {"workers", std::move(loads)},
          {"drops", drops(engine)}};
}

// For those that are small.
Report at_once(Json made) {
  return [result = std::move(made)] { return result; };
}

}  // namespace

Report report(Engine& engine, std::string_view command) {
  using api::Command;
  switch (api::command_named(command)) {
    case Command::status: return at_once(status(engine));
    case Command::doctor: return at_once(examine(engine).to_json());
    case Command::neighbours: return neighbours(engine);
    case Command::paths: return paths(engine);
    case Command::groups: return groups(engine);
    case Command::connections: return connections(engine);
    case Command::routes: return routes(engine);
    case Command::rules: return rules(engine);
    case Command::services: return at_once(service_tables(engine));
    case Command::drops: return at_once(drops(engine));
    case Command::workers: return at_once(workers(engine));
    case Command::counters: return at_once(counters(engine));
    default: throw api::no_such_command(command);
  }
}

}  // namespace ipoib
