#include "datapath/policy/classifier.hpp"

#include <algorithm>

#include "datapath/policy/bit_vectors.hpp"
#include "datapath/policy/trie_size.hpp"
#include "device/buffers.hpp"

namespace ipoib::policy {
namespace {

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
  rte_acl_config config{.num_categories = width};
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
                            const SideOf& side_of) {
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

// Which of a rule's prefixes are narrow: longer than /16, or in IPv6 than /32.
unsigned shape_of(const AclRule& rule, Layout at) {
  const auto is_narrow = [&](size_t first) {
    return unsigned(at.words == 1 ? rule.field[first].mask_range.u32 > 16
                                  : rule.field[first + 1].mask_range.u32 > 0);
  };
  return is_narrow(at.source()) << 1 | is_narrow(at.destination());
}

// A trie grows as the product of rules that are narrow in different fields: 1,000 that each name
// only a source, a destination or a port take 600 MB to build. Apart, they grow as their sum.
std::vector<std::vector<AclRule>> split_by_shape(const std::vector<AclRule>& rules, Layout layout) {
  constexpr size_t few_enough_to_mix = 64;
  std::vector<std::vector<AclRule>> parts(4);
  for (const AclRule& rule : rules) parts[shape_of(rule, layout)].push_back(rule);
  std::erase_if(parts, [](const auto& part) { return part.empty(); });
  std::ranges::sort(parts, std::greater{}, &std::vector<AclRule>::size);
  while (parts.size() > 1) {
    std::vector<AclRule>& larger = parts[parts.size() - 2];
    const std::vector<AclRule>& smallest = parts.back();
    // A last catch-all or two multiply little, and are not worth a trie.
    if (smallest.size() > 2 && larger.size() + smallest.size() > few_enough_to_mix) break;
    larger.insert(larger.end(), smallest.begin(), smallest.end());
    parts.pop_back();
  }
  return parts;
}

// Null if DPDK's memory is short.
rte_acl_ctx* create_context(size_t rules) {
  const std::string name = unique_name("ipoib_acl");
  const rte_acl_param parameters{name.c_str(), SOCKET_ID_ANY, sizeof(AclRule), uint32_t(rules)};
  return rte_acl_create(&parameters);
}

// False if that is short, or if the rules need more tries than a context can have.
bool build(rte_acl_ctx* context, const std::vector<AclRule>& rules, const rte_acl_config& config) {
  const auto* first = reinterpret_cast<const rte_acl_rule*>(rules.data());
  return context != nullptr && rte_acl_add_rules(context, first, rules.size()) == 0 &&
         rte_acl_build(context, &config) == 0;
}

}  // namespace

Classifier::Classifier(Family family, std::span<const List> lists, const SideOf& side_of,
                       size_t most_nodes) {
  if (!make_tries(family, lists, side_of, most_nodes)) {
    tables_.clear();
    bit_vectors_ = std::make_unique<BitVectors>(family, lists, side_of);
  }
  is_worth_caching_ = lists.size() <= Results::Four().size() &&
                      (bit_vectors_ || (!tables_.empty() && !tables_[0].contexts.empty()));
}

Classifier::~Classifier() = default;

bool Classifier::make_tries(Family family, std::span<const List> lists, const SideOf& side_of,
                            size_t most_nodes) {
  const Layout layout{family == Family::ipv4 ? 1U : 4U};
  const auto is_constant = [](const List& list) {
    return list.empty() || *list.front().match == config::Match{};
  };
  while (!lists.empty()) {
    const auto some = lists.first(std::min(lists.size(), lists_per_table));
    lists = lists.subspan(some.size());
    Table& table = tables_.emplace_back();
    table.width = some.size() == 1 ? 1 : RTE_ALIGN_CEIL(some.size(), RTE_ACL_RESULTS_MULTIPLIER);
    if (std::ranges::all_of(some, is_constant)) {
      for (const List& list : some) table.constants.push_back(list.empty() ? 0 : list[0].value);
      continue;
    }

    std::vector<AclRule> rules;
    for (size_t list = 0; list < some.size(); ++list) {
      for (const Entry& entry : some[list]) {
        for (AclRule& rule : expand(*entry.match, family, layout, side_of)) {
          rule.data = {1U << list, int32_t(RTE_ACL_MAX_PRIORITY - entry.value), entry.value};
          rules.push_back(rule);
        }
      }
    }
    const rte_acl_config config = describe(layout, table.width);
    for (const std::vector<AclRule>& part : split_by_shape(rules, layout)) {
      const size_t nodes = count_trie_nodes(part, config, most_nodes);
      if (nodes > most_nodes) return false;
      most_nodes -= nodes;
      if (!build(table.contexts.emplace_back(create_context(part.size())).get(), part, config)) {
        return false;
      }
    }
  }
  return true;
}

void Classifier::release(rte_acl_ctx* context) { rte_acl_free(context); }

void Classifier::classify(std::span<const Key> keys, Results& results) const noexcept {
  if (bit_vectors_) return bit_vectors_->classify(keys, results);
  std::array<const uint8_t*, most_keys> data;
  std::ranges::transform(keys, data.begin(), [](const Key& key) { return bytes_of(key).data(); });
  size_t first_list = 0;
  for (const Table& table : tables_) {
    for (size_t list = 0; list < table.constants.size(); ++list) {
      for (size_t key = 0; key < keys.size(); ++key) {
        results.set(key, first_list + list, table.constants[list]);
      }
    }
    for (const auto& context : table.contexts) {
      std::array<uint32_t, most_keys * lists_per_table> found;
      rte_acl_classify(context.get(), data.data(), found.data(), keys.size(), table.width);
      const bool is_first = &context == table.contexts.data();
      for (size_t list = 0; list < table.width; ++list) {
        for (size_t key = 0; key < keys.size(); ++key) {
          const uint32_t value = results.at(key, first_list + list);
          const uint32_t other = found[key * table.width + list];
          // The lower of the two, where 0 wraps round to be the highest.
          results.set(key, first_list + list,
                      is_first ? other : std::min(value - 1, other - 1) + 1);
        }
      }
    }
    first_list += lists_per_table;
  }
}

}  // namespace ipoib::policy
