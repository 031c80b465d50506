// The commands whose results are shown as they come.
#include <nlohmann/json.hpp>

#include "ctl/commands.hpp"
#include "ctl/render.hpp"
#include "manage/api/listing.hpp"

namespace ipoib::ctl {
namespace {

constexpr Parameter interface_filter{"-i,--interface", "Only those of this interface",
                                     Parameter::Kind::optional, "NAME"};

int show_listing(const Invocation& invocation) {
  api::Request request{invocation.command->name};
  for (const char* key : {"PREFIX", "--interface"}) {
    request.arguments.push_back(invocation.values.contains(key) ? invocation.text(key) : "");
  }
  api::ListingEncoder encoder(api::ListingEncoder::Style::indented);
  ListingRenderer renderer(request.command);
  invocation.connect().list(request, [&](const std::string& table, const api::Json& rows) {
    print(invocation.json ? encoder.add(table, rows) : renderer.add(table, rows));
  });
  if (invocation.json) print(encoder.finish() + '\n');
  return EXIT_SUCCESS;
}

}  // namespace

Action listing_action(api::Command command) {
  const auto with_prefix = [](const char* summary) {
    return Action{show_listing, {{"PREFIX", summary, Parameter::Kind::optional}, interface_filter}};
  };
  switch (command) {
    case api::Command::routes:
      return with_prefix("Only the routes within this prefix, or those that cover this address");
    case api::Command::neighbours: return with_prefix("Only this address, or those in this prefix");
    case api::Command::flows:
      return with_prefix(
          "Only those with this address, or one in this prefix, before or after NAT");
    case api::Command::services:
      return with_prefix("Only the hosts and groups with this address, or in this prefix");
    case api::Command::rules: return {show_listing};
    default: return {show_listing, {interface_filter}};
  }
}

}  // namespace ipoib::ctl
