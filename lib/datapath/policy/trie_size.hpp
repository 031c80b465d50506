#pragma once

#include <rte_acl.h>

#include <span>

namespace ipoib::policy {

inline constexpr size_t most_acl_fields = 12;

RTE_ACL_RULE_DEF(AclRule, most_acl_fields);

// Estimates, on the high side, how many nodes rte_acl_build() would make of the rules. It takes
// 1.4 KB of heap for each and has no limit of its own. Returns more than `limit` once it is past
// that, or once the build would take many seconds.
size_t count_trie_nodes(std::span<const AclRule> rules, const rte_acl_config& config, size_t limit);

}  // namespace ipoib::policy
