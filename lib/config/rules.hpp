#pragma once

#include "config/keys.hpp"
#include "config/network.hpp"

namespace ipoib::config {

TableReference rule_reference();
std::vector<Rule> read_rules(const Value& root, const Network& network);

}  // namespace ipoib::config
