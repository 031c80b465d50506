#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/handle.hpp"
#include "config/config.hpp"
#include "policy/key.hpp"

struct rte_acl_ctx;

namespace ipoib::policy {

// Finds, with rte_acl, the first match in each of several lists at once, for one IP version.
class Classifier {
 public:
  static constexpr size_t most_lists = 64;
  static constexpr size_t most_keys = 32;

  struct Entry {
    const config::Match* match;
    uint32_t value;  // not 0, and rising along a list
  };
  using List = std::vector<Entry>;
  using SideOf = std::function<Side(const std::string&)>;

  // For each key and list: the value of the first match, or 0.
  class Results {
   public:
    uint32_t at(size_t key, size_t list) const noexcept {
      const size_t table = list / lists_per_table;
      return values_[table][key * widths_[table] + list % lists_per_table];
    }

   private:
    friend Classifier;
    static constexpr size_t lists_per_table = 16;
    static constexpr size_t most_tables = most_lists / lists_per_table;

    using Values = std::array<uint32_t, most_keys * lists_per_table>;

    std::array<uint32_t, most_tables> widths_;
    std::array<Values, most_tables> values_;
  };

  // Throws Error if memory is short.
  Classifier(Family family, std::span<const List> lists, const SideOf& side_of);

  void classify(std::span<const Key*> keys, Results& results) const noexcept;

 private:
  static void release(rte_acl_ctx* context);

  struct Table {
    std::vector<Handle<rte_acl_ctx, release>> contexts;  // none if every key gives the same
    uint32_t width = 1;
    std::vector<uint32_t> constants;  // what they give then, for a full burst
  };

  std::vector<Table> tables_;
};

}  // namespace ipoib::policy
