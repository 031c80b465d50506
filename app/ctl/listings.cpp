// The commands whose results are shown as they come.
#include <array>
#include <nlohmann/json.hpp>

#include "config/values.hpp"
#include "ctl/commands.hpp"
#include "ctl/render.hpp"
#include "manage/api/listing.hpp"

namespace ipoib::ctl {
namespace {

constexpr Parameter interface_filter{"-i,--interface", "Only those of this interface",
                                     Parameter::Kind::optional, "NAME"};

api::Json route_view(const api::Json& route) {
  api::Json view = selected(
      route, {"to", "type", "via", "interfaces", "metric", "source", "vrf", "table", "mtu"}, {});
  view.update(route);
  view.erase("via_states");
  for (size_t i = 0; i < view["via"].size(); ++i) {
    if (route.at("via_states").at(i) != "failed") continue;
    view["via"][i].get_ref<std::string&>() += " (failed)";
  }
  return view;
}

api::Json neighbour_view(const api::Json& neighbour) {
  api::Json view = selected(
      neighbour,
      {"interface", "address", "state", "age_seconds", "mtu", "mac", "gid", "qpn", "lid", "worker"},
      {});
  view.update(neighbour);
  return view;
}

api::Json viewed(api::Command command, api::Json rows) {
  for (api::Json& row : rows) {
    if (command == api::Command::routes) row = route_view(row);
    if (command == api::Command::neighbours) row = neighbour_view(row);
  }
  return rows;
}

std::vector<std::string> filters_of(const Invocation& invocation) {
  return {invocation.text("PREFIX"), invocation.text("--interface")};
}

int flush_neighbours(const Invocation& invocation) {
  const api::Json result = invocation.ask(filters_of(invocation));
  const size_t count = result.at("flushed");
  invocation.json ? invocation.show(result)
                  : print(fmt::format("flushed {} neighbour{}\n", count, count == 1 ? "" : "s"));
  return EXIT_SUCCESS;
}

int list(const Invocation& invocation, ListingRenderer renderer) {
  const api::Request request{invocation.command->name, filters_of(invocation)};
  api::ListingEncoder encoder(api::ListingEncoder::Style::indented);
  invocation.connect().list(request, [&](const std::string& table, const api::Json& rows) {
    print(invocation.json ? encoder.add(table, rows)
                          : renderer.add(table, viewed(invocation.command->command, rows)));
  });
  if (invocation.json) print(encoder.finish() + '\n');
  return EXIT_SUCCESS;
}

int show_listing(const Invocation& invocation) {
  return list(invocation, ListingRenderer(invocation.command->name));
}

int show_flows(const Invocation& invocation) {
  return list(invocation, ListingRenderer(invocation.command->name, "with_linux"));
}

int show_neighbours(const Invocation& invocation) {
  const std::string word = invocation.text("PREFIX");
  if (!word.empty() && word.find_first_of("0123456789:") == std::string::npos) {
    throw UsageError("'{}' is no address or prefix; {}", word,
                     config::suggest(word, std::array<std::string_view, 1>{"flush"}));
  }
  return show_listing(invocation);
}

}  // namespace

Action listing_action(api::Command command) {
  const auto with_prefix = [](const char* summary, int (*run)(const Invocation&) = show_listing) {
    return Action{run, {{"PREFIX", summary, Parameter::Kind::optional}, interface_filter}};
  };
  switch (command) {
    case api::Command::routes:
      return with_prefix("Only the routes within this prefix, or those that cover this address");
    case api::Command::neighbours:
    case api::Command::flush_neighbours:
      return with_prefix("Only this address, or those in this prefix",
                         command == api::Command::neighbours ? show_neighbours : flush_neighbours);
    case api::Command::flows:
      return with_prefix("Only those with this address, or one in this prefix, before or after NAT",
                         show_flows);
    case api::Command::services:
      return with_prefix("Only the hosts and groups with this address, or in this prefix");
    case api::Command::rules: return {show_listing};
    default: return {show_listing, {interface_filter}};
  }
}

}  // namespace ipoib::ctl
