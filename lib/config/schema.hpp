#pragma once

#include <functional>
#include <span>

#include "config/config.hpp"
#include "config/document.hpp"
#include "config/keys.hpp"

// A new key is a row in its table's schema. A new table is a schema, and a line in each of
// key_reference() and read_config().
namespace ipoib::config {

// Refuses a table that the reference lacks, and a key outside any table.
void check_tables(const Value& root);
// Each entry of the table, once its keys are known to be right.
std::span<const Value> checked_entries(const Value& root, const TableReference& table);

// For a key that names interfaces, which are looked up once the whole table has been read.
inline constexpr auto read_later = [](auto& /*to*/, const Value& /*value*/) {};

template <typename T>
struct Schema {
  struct Key {
    KeyReference reference;
    std::function<void(T&, const Value&)> read;
  };

  std::string_view header;
  std::vector<Key> keys;

  TableReference reference() const {
    TableReference table{header};
    for (const Key& key : keys) table.keys.push_back(key.reference);
    return table;
  }

  // Calls `take(T&&, const Value& entry)` for each entry of this table.
  void read(const Value& root, const auto& take) const {
    for (const Value& entry : checked_entries(root, reference())) {
      T result;
      for (const Key& key : keys) {
        if (const Value* value = entry.find(key.reference.name)) key.read(result, *value);
      }
      take(std::move(result), entry);
    }
  }
};

}  // namespace ipoib::config
