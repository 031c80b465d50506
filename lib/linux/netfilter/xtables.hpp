#pragma once

#include <cstdint>
#include <string_view>

#include "linux/netfilter/expression.hpp"

namespace ipoib::netfilter {

// A match or target of iptables, which both of its back ends give in this form.
struct Extension {
  std::string_view name;
  uint32_t revision = 0;
  Bytes info;
};

// What is unknown or malformed becomes an opaque Action.
Expressions parse_xt_match(const Extension& match);
Expressions parse_xt_target(const Extension& target);

// Appends the test (field & mask) == value. The three have one size.
void add_masked_test(Expressions& steps, const Load& field, Value mask, Value value,
                     bool is_inverted);

}  // namespace ipoib::netfilter
