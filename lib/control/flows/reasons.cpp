#include "control/flows/reasons.hpp"

#include "protocol/wire/ip.hpp"

namespace ipoib::flows {
namespace {

std::string refusal_text(const Flow& flow, const netfilter::Judgement* ruleset) {
  switch (flow.lease.refusal) {
    case Refusal::none: break;
    case Refusal::conntrack: return "conntrack has yet to confirm it, or it has a helper";
    case Refusal::rule: {
      const std::string text =
          ruleset != nullptr ? obstacle_text(*ruleset, flow.before, flow.after) : "";
      return text.empty() ? "a rule can tell its packets apart" : text;
    }
    case Refusal::setting: return "IPsec or tc applies to it";
    case Refusal::altered: return "Linux changes more than its addresses and ports";
    case Refusal::next_hop: return "its next hop is not yet known";
    case Refusal::no_answer: return "its last packet did not come back from Linux";
  }
  return "it is new";
}

}  // namespace

std::string obstacle_text(const netfilter::Judgement& ruleset, const Tuple& before,
                          const Tuple& after) {
  for (const netfilter::FlowClass kind : netfilter::flow_classes) {
    if ((kind == netfilter::FlowClass::tcp) != (before.protocol == ip_protocol::tcp)) continue;
    const auto* obstacle = ruleset.of(before.source.family()).obstacle_to(kind, before, after);
    if (obstacle == nullptr) continue;
    return (kind == netfilter::FlowClass::unreplied_udp ? "until it has replies, " : "") +
           to_string(*obstacle);
  }
  return "";
}

std::string why_with_linux(const Flow& flow, const netfilter::Judgement* ruleset) {
  switch (flow.lease.state) {
    case State::unused:
    case State::leased: break;
    case State::refused: return refusal_text(flow, ruleset);
    case State::offered:
    case State::preparing: return "it is new";
    case State::ready:
    case State::switching: return "its next packet may earn a lease";
    case State::closing:
    case State::closed: return "it is closing";
  }
  return "";
}

}  // namespace ipoib::flows
