#pragma once

#include <string>

#include "control/flows/flow_reader.hpp"
#include "linux/netfilter/judgement.hpp"

namespace ipoib::flows {

// The rule that keeps such a flow from a lease, in words. Empty if none does.
std::string obstacle_text(const netfilter::Judgement& ruleset, const Tuple& before,
                          const Tuple& after);

// Why its packets go by Linux. Empty if it is leased. `ruleset` may be null.
std::string why_with_linux(const Flow& flow, const netfilter::Judgement* ruleset);

}  // namespace ipoib::flows
