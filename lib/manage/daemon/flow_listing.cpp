#include "manage/daemon/flow_listing.hpp"

#include <utility>

#include "control/flows/reasons.hpp"
#include "manage/daemon/row_values.hpp"
#include "protocol/wire/protocols.hpp"

namespace ipoib {
namespace {

struct FlowRows {
  bool operator()(api::Json& rows) {
    for (const flows::Flow& flow : reader.next()) {
      if (wants(flow)) rows.push_back(row_for(flow));
    }
    return !reader.has_ended();
  }

  // Empty if a reload has removed it.
  std::string name_of(InterfaceId id) const {
    const Interface* const found = engine->topology().find(id);
    return found != nullptr ? found->name() : "";
  }

  bool wants(const flows::Flow& flow) const {
    const auto has = [this](const flows::Tuple& tuple) {
      return filter->seek(tuple.source) == tuple.source ||
             filter->seek(tuple.destination) == tuple.destination;
    };
    const bool is_leased = flow.lease.state == flows::State::leased;
    return (has(flow.before) || (is_leased && has(flow.after))) &&
           (interface.empty() || name_of(flow.lease.in) == interface ||
            (is_leased && name_of(flow.lease.out) == interface));
  }

  api::Json row_for(const flows::Flow& flow) const {
    const auto& [lease, before, after] = flow;
    const bool is_leased = lease.state == flows::State::leased;
    const auto if_leased = [&](api::Json value) { return is_leased ? std::move(value) : nullptr; };
    const Neighbour& via = engine->context().tables().neighbours[lease.neighbour];
    return {
        {"interface", text_or_null(name_of(lease.in))},
        {"protocol", protocol_name(before.protocol)},
        {"source", to_string(before.source)},
        {"source_port", before.source_port},
        {"destination", to_string(before.destination)},
        {"destination_port", before.destination_port},
        {"state", is_leased ? "leased" : "linux"},
        {"to_source", if_leased(to_string(after.source))},
        {"to_source_port", if_leased(after.source_port)},
        {"to_destination", if_leased(to_string(after.destination))},
        {"to_destination_port", if_leased(after.destination_port)},
        {"out", if_leased(text_or_null(name_of(lease.out)))},
        {"via", via.incarnation == lease.incarnation ? if_leased(to_string(via.address))  //
                                                     : api::Json()},
        {"reason", text_or_null(flows::why_with_linux(flow, engine->detours().judgement().get()))}};
  }

  Engine* engine;
  std::shared_ptr<const AddressFilter> filter;
  std::string interface;
  flows::FlowReader reader;
};

void describe_obstacles(const netfilter::FamilyJudgement& ruleset, std::string_view version,
                        api::Json& rows) {
  const auto add = [&](std::string_view kind, std::string reason) {
    rows.push_back({{"flows", fmt::format("{} {}", version, kind)}, {"reason", std::move(reason)}});
  };
  if (!ruleset.bearing) return;
  for (const netfilter::FlowClass kind : netfilter::flow_classes) {
    for (const netfilter::Obstacle& obstacle : ruleset.obstacles_to(kind)) {
      add(netfilter::name_of(kind), to_string(obstacle));
    }
  }
  if (ruleset.helper) add("with a helper", to_string(*ruleset.helper) + " sets a helper");
  add("other than TCP and UDP", to_string(*ruleset.bearing) + " bears on forwarding");
}

void describe_what_stays(Engine& engine, api::Json& rows) {
  if (const auto& ruleset = engine.detours().judgement()) {
    describe_obstacles(ruleset->of(Family::ipv4), "IPv4", rows);
    describe_obstacles(ruleset->of(Family::ipv6), "IPv6", rows);
  }
  const bool has_leases = engine.context().tables().leases != nullptr;
  for (const DetourCause& cause : engine.detours().causes()) {
    if (has_leases && Detour::allows_lease(cause.reason)) continue;
    rows.push_back(
        {{"flows", fmt::format("under {}", meaning_of(cause.reason))}, {"reason", cause.setting}});
  }
  if (const std::string& failure = engine.detours().cookie_failure(); !failure.empty()) {
    rows.push_back({{"flows", "all"}, {"reason", failure}});
  }
}

}  // namespace

api::Listing list_flows(Engine& engine, std::shared_ptr<const AddressFilter> filter,
                        std::string interface) {
  api::Listing listing("flows");
  listing.add(FlowRows{&engine, std::move(filter), std::move(interface),
                       flows::FlowReader(engine.context().workers())});
  listing.add_table("with_linux");
  listing.add([&engine](api::Json& rows) {
    describe_what_stays(engine, rows);
    return false;
  });
  return listing;
}

}  // namespace ipoib
