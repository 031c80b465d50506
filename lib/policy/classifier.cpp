#include "policy/classifier.hpp"

#include <rte_acl.h>
#include <rte_errno.h>

#include "base/error.hpp"
#include "port/buffers.hpp"

namespace ipoib::policy {
namespace {

// With a limit, rte_acl makes fewer and so faster tries, as long as they fit.
constexpr size_t largest_table = size_t{32} << 20;
constexpr size_t most_fields = 12;

RTE_ACL_RULE_DEF(AclRule, most_fields);
using Fields = std::span<rte_acl_field>;

// The fields are the protocol, each word of the two addresses, the two ports and the sides.
struct Layout {
  size_t words;  // of one address

  size_t source() const { return 1; }
  size_t destination() const { return 1 + words; }
  size_t source_port() const { return 1 + 2 * words; }
  size_t destination_port() const { return source_port() + 1; }
  size_t sides() const { return source_port() + 2; }
};

rte_acl_config describe(Layout layout, uint32_t width) {
  rte_acl_config config{.num_categories = width, .max_size = largest_table};
  uint8_t group = 0;
  const auto add = [&](uint8_t type, uint8_t size, size_t offset) {
    config.defs[config.num_fields] = {type, size, uint8_t(config.num_fields), group,
                                      uint32_t(offset)};
    ++config.num_fields;
  };
  add(RTE_ACL_FIELD_TYPE_BITMASK, 1, offsetof(Key, protocol));
  for (size_t word = 0; word < 2 * layout.words; ++word) {
    ++group;
    add(RTE_ACL_FIELD_TYPE_MASK, 4, offsetof(Key, addresses) + 4 * word);
  }
  ++group;
  add(RTE_ACL_FIELD_TYPE_RANGE, 2, offsetof(Key, source_port));
  add(RTE_ACL_FIELD_TYPE_RANGE, 2, offsetof(Key, destination_port));
  ++group;
  add(RTE_ACL_FIELD_TYPE_BITMASK, 4, offsetof(Key, in));
  return config;
}

void set_prefix(Fields fields, const IpPrefix& prefix) {
  const Bytes bytes = prefix.address.wire_bytes();
  for (size_t word = 0; word < bytes.size() / 4; ++word) {
    fields[word].value.u32 = load<Be32>(&bytes[4 * word]);
    fields[word].mask_range.u32 = std::clamp(prefix.length - 32 * int(word), 0, 32);
  }
}

void set_range(rte_acl_field& field, config::PortRange range) {
  field.value.u16 = range.first;
  field.mask_range.u16 = range.last;
}

// `offset` is that of the byte in the Key.
void set_side_byte(rte_acl_field& field, size_t offset, uint8_t value) {
  const size_t shift = 24 - 8 * (offset - offsetof(Key, in));
  field.value.u32 |= uint32_t{value} << shift;
  field.mask_range.u32 |= 0xffU << shift;
}

// Replaces each rule by one for each choice. No choice at all leaves the field a wildcard.
template <typename T>
void multiply(std::vector<AclRule>& rules, const std::vector<T>& choices, const auto& set) {
  if (choices.empty()) return;
  std::vector<AclRule> product;
  product.reserve(rules.size() * choices.size());
  for (const AclRule& rule : rules) {
    for (const T& choice : choices) set(Fields(product.emplace_back(rule).field), choice);
  }
  rules = std::move(product);
}

std::vector<AclRule> expand(const config::Match& match, Family family, Layout at,
                            const Classifier::SideOf& side_of) {
  AclRule any{};
  set_range(any.field[at.source_port()], {});
  set_range(any.field[at.destination_port()], {});
  if (match.has_ports()) set_side_byte(any.field[at.sides()], offsetof(Key, has_ports), 1);
  const auto of_family = [family](std::vector<IpPrefix> prefixes) {
    std::erase_if(prefixes, [&](const IpPrefix& one) { return one.address.family() != family; });
    return prefixes;
  };

  std::vector rules{any};
  multiply(rules, match.protocols, [](Fields fields, uint8_t protocol) {
    fields[0].value.u8 = protocol;
    fields[0].mask_range.u8 = 0xff;
  });
  multiply(rules, of_family(match.from), [&](Fields fields, const IpPrefix& prefix) {
    set_prefix(fields.subspan(at.source()), prefix);
  });
  multiply(rules, of_family(match.to), [&](Fields fields, const IpPrefix& prefix) {
    set_prefix(fields.subspan(at.destination()), prefix);
  });
  multiply(rules, match.source_ports, [&](Fields fields, config::PortRange range) {
    set_range(fields[at.source_port()], range);
  });
  multiply(rules, match.ports, [&](Fields fields, config::PortRange range) {
    set_range(fields[at.destination_port()], range);
  });
  multiply(rules, match.in, [&](Fields fields, const std::string& name) {
    set_side_byte(fields[at.sides()], offsetof(Key, in), side_of(name));
  });
  multiply(rules, match.out, [&](Fields fields, const std::string& name) {
    set_side_byte(fields[at.sides()], offsetof(Key, out), side_of(name));
  });
  return rules;
}

[[noreturn]] void refuse_table(int code) {
  if (code == ENOMEM) {
    throw Error("too little memory for the rules: reserve more hugepages, or raise -m");
  }
  throw Error(
      "the rules overlap in too many ways to compile into {} MB ({}): merge prefixes and ports, "
      "or give more of the rules the same fields",
      largest_table >> 20, error_text(code));
}

}  // namespace

Classifier::Classifier(Family family, std::span<const List> lists, const SideOf& side_of) {
  const Layout layout{family == Family::ipv4 ? 1U : 4U};
  const auto is_constant = [](const List& list) {
    return list.empty() || *list.front().match == config::Match{};
  };
  while (!lists.empty()) {
    const auto some = lists.first(std::min(lists.size(), Results::lists_per_table));
    lists = lists.subspan(some.size());
    Table& table = tables_.emplace_back();
    table.width = some.size() == 1 ? 1 : RTE_ALIGN_CEIL(some.size(), RTE_ACL_RESULTS_MULTIPLIER);
    if (std::ranges::all_of(some, is_constant)) {
      table.constants.resize(most_keys * table.width);
      for (size_t i = 0; i < table.constants.size(); ++i) {
        const size_t list = i % table.width;
        if (list < some.size() && !some[list].empty()) table.constants[i] = some[list][0].value;
      }
      continue;
    }

    std::vector<AclRule> rules;
    for (size_t list = 0; list < some.size(); ++list) {
      int32_t priority = RTE_ACL_MAX_PRIORITY;
      for (const Entry& entry : some[list]) {
        for (AclRule& rule : expand(*entry.match, family, layout, side_of)) {
          rule.data = {1U << list, priority, entry.value};
          rules.push_back(rule);
        }
        --priority;
      }
    }
    const std::string name = unique_name("ipoib_acl");
    const rte_acl_param parameters{name.c_str(), SOCKET_ID_ANY, sizeof(AclRule),
                                   uint32_t(rules.size())};
    table.context.reset(rte_acl_create(&parameters));
    if (!table.context) refuse_table(ENOMEM);
    const rte_acl_config config = describe(layout, table.width);
    int code = rte_acl_add_rules(table.context.get(),
                                 reinterpret_cast<const rte_acl_rule*>(rules.data()), rules.size());
    if (code == 0) code = rte_acl_build(table.context.get(), &config);
    if (code != 0) refuse_table(-code);
  }
}

void Classifier::release(rte_acl_ctx* context) { rte_acl_free(context); }

void Classifier::classify(std::span<const Key*> keys, Results& results) const noexcept {
  for (size_t i = 0; i < tables_.size(); ++i) {
    const Table& table = tables_[i];
    results.widths_[i] = table.width;
    if (table.context) {
      rte_acl_classify(table.context.get(), reinterpret_cast<const uint8_t**>(keys.data()),
                       results.values_[i].data(), keys.size(), table.width);
    } else {
      std::copy_n(table.constants.begin(), keys.size() * table.width, results.values_[i].begin());
    }
  }
}

}  // namespace ipoib::policy
