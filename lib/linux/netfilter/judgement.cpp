#include "linux/netfilter/judgement.hpp"

#include <fmt/core.h>

#include "base/printable.hpp"

namespace ipoib::netfilter {
namespace {

// " from 192.0.2.0/24 port 22", or nothing.
std::string describe_end(const char* word, const std::optional<IpPrefix>& prefix,
                         const PortRange& ports) {
  std::string text;
  if (prefix) text += fmt::format(" {}", *prefix);
  if (ports.first == ports.last) {
    text += fmt::format(" port {}", ports.first);
  } else if (ports != PortRange{}) {
    text += fmt::format(" ports {}-{}", ports.first, ports.last);
  }
  return text.empty() ? text : word + text;
}

}  // namespace

// A rule may see one end of a packet translated, and the other not yet.
bool Selector::covers(const Tuple& before, const Tuple& after) const noexcept {
  const auto has_address = [&](const std::optional<IpPrefix>& prefix, IpAddress Tuple::* field) {
    return !prefix || prefix->contains(before.*field) || prefix->contains(after.*field);
  };
  const auto has_port = [&](const PortRange& ports, uint16_t Tuple::* field) {
    return ports.contains(before.*field) || ports.contains(after.*field);
  };
  return has_address(source, &Tuple::source) && has_address(destination, &Tuple::destination) &&
         has_port(source_ports, &Tuple::source_port) &&
         has_port(destination_ports, &Tuple::destination_port);
}

const Obstacle* FamilyJudgement::obstacle_to(FlowClass flows, const Tuple& before,
                                             const Tuple& after) const noexcept {
  for (const Obstacle& obstacle : obstacles_to(flows)) {
    if (obstacle.selector.covers(before, after)) return &obstacle;
  }
  return nullptr;
}

const char* name_of(FlowClass flows) {
  static constexpr std::array names{"TCP", "replied UDP", "unreplied UDP"};
  return names[size_t(flows)];
}

std::string to_string(const Place& place) {
  if (place.family.empty()) return "a ruleset that cannot be read";
  const std::string chain =
      printable(fmt::format("{} {} {}", place.family, place.table, place.chain));
  if (place.handle == 0) return "chain " + chain;
  const char* const unit = place.family.ends_with("legacy") ? "number" : "handle";
  return fmt::format("rule {} {} {}", chain, unit, place.handle);
}

std::string to_string(const Selector& selector) {
  const std::string from = describe_end("from", selector.source, selector.source_ports);
  const std::string to = describe_end("to", selector.destination, selector.destination_ports);
  return from.empty() || to.empty() ? from + to : from + " " + to;
}

std::string to_string(const Obstacle& obstacle) {
  std::string text = printable(obstacle.reason);
  if (!obstacle.place.family.empty()) text = to_string(obstacle.place) + " " + text;
  if (!obstacle.selector.is_everything()) text += ", for packets " + to_string(obstacle.selector);
  return text;
}

}  // namespace ipoib::netfilter
