#pragma once

#include "linux/netfilter/expression.hpp"
#include "linux/netlink.hpp"

namespace ipoib::netfilter {

// `list` is a rule's NFTA_RULE_EXPRESSIONS. What is unknown or malformed becomes an opaque Action.
Expressions parse_expressions(const kernel::Attributes& list);

// These two take nested nft_data_attributes. A value that is absent or too large is empty.
Value parse_value(const kernel::Attributes& data);
Verdict parse_verdict(const kernel::Attributes& data);

}  // namespace ipoib::netfilter
