#include "config/schema.hpp"

#include <algorithm>

#include "config/values.hpp"

namespace ipoib::config {
namespace {

bool has_key(const TableReference& table, std::string_view name) {
  return std::ranges::find(table.keys, name, &KeyReference::name) != table.keys.end();
}

// A right key under the wrong header usually means that a header is missing.
void refuse_if_misplaced(const Value& member) {
  std::string homes;
  for (const TableReference& table : key_reference()) {
    if (has_key(table, member.key)) homes.append(homes.empty() ? "" : " or ").append(table.header);
  }
  if (homes.empty()) return;
  throw Mistake(member.line, "key '{}' does not belong here; put it under {}", member.key, homes);
}

void check_keys(const Value& entry, const TableReference& table) {
  if (entry.kind != Value::Kind::table) {
    throw Mistake(entry.line, "{} is a table, not a key; write {} on a line of its own", entry.key,
                  table.header);
  }
  for (const Value& member : entry.items) {
    if (has_key(table, member.key)) continue;
    refuse_if_misplaced(member);
    std::vector<std::string_view> names(table.keys.size());
    std::ranges::transform(table.keys, names.begin(), &KeyReference::name);
    throw Mistake(member.line, "unknown key {} in {}; {}", quote(member.key), table.header,
                  suggest(member.key, names));
  }
  for (const KeyReference& key : table.keys) {
    if (key.default_value == required && entry.find(key.name) == nullptr) {
      throw Mistake(entry.line, "{} has no '{}'; add that key", table.header, key.name);
    }
  }
}

}  // namespace

void check_tables(const Value& root) {
  const std::vector<TableReference> tables = key_reference();
  std::vector<std::string_view> names(tables.size());
  std::ranges::transform(tables, names.begin(), &TableReference::name);
  for (const Value& member : root.items) {
    if (std::ranges::find(names, member.key) != names.end()) continue;
    const bool is_key = member.kind != Value::Kind::table &&
                        (member.items.empty() || member.items[0].kind != Value::Kind::table);
    if (is_key) refuse_if_misplaced(member);
    throw Mistake(member.line, "unknown table {}; {}", quote(member.key),
                  suggest(member.key, names));
  }
}

std::span<const Value> checked_entries(const Value& root, const TableReference& table) {
  const Value* found = root.find(table.name());
  if (found == nullptr) return {};
  // A single table is accepted in place of an array of one.
  const std::span<const Value> entries = read_list(*found, max_values);
  for (const Value& entry : entries) check_keys(entry, table);
  if (!table.repeats() && entries.size() > 1) {
    throw Mistake(entries[1].line, "a second {}; merge it with the one on line {}", table.header,
                  entries[0].line);
  }
  return entries;
}

}  // namespace ipoib::config
