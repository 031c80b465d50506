#pragma once

#include <string>

#include "linux/netfilter/judgement.hpp"
#include "linux/netfilter/ruleset.hpp"

namespace ipoib::netfilter {

// `previous` is the judgement of the ruleset before this one. Flows that it translated stay so
// after its rules have gone, for as long as there is a nat chain and conntrack is on.
Judgement judge(const Ruleset& ruleset, const Scope& scope, const Judgement& previous = {});

// For a ruleset that cannot be read: all transit goes by Linux, with no lease.
Judgement judge_unreadable(const std::string& reason);

}  // namespace ipoib::netfilter
