#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/handle.hpp"
#include "config/config.hpp"
#include "datapath/policy/key.hpp"

struct rte_acl_ctx;

namespace ipoib::policy {

// Finds, with rte_acl, the first match in each of several lists at once, for one IP version.
class Classifier {
 public:
  static constexpr size_t most_lists = 64;
  static constexpr size_t most_keys = 64;

  struct Entry {
    const config::Match* match;
    uint32_t value;  // not 0, and rising along a list
  };
  using List = std::vector<Entry>;
  using SideOf = std::function<Side(const std::string&)>;

  // For each key and list: the value of the first match, or 0.
  class Results {
   public:
    using Four = std::array<uint32_t, 4>;

    uint32_t at(size_t key, size_t list) const noexcept { return values_[key][list]; }
    Four first_four(size_t key) const noexcept { return load<Four>(values_[key].data()); }
    void set(size_t key, const Four& values) noexcept { store(values_[key].data(), values); }

   private:
    friend Classifier;

    // The odd length spreads the keys over the cache's sets.
    std::array<std::array<uint32_t, most_lists + 4>, most_keys> values_{};
  };

  // Throws Error if memory is short.
  Classifier(Family family, std::span<const List> lists, const SideOf& side_of);

  void classify(std::span<const Key> keys, Results& results) const noexcept;
  // Whether Results::Four holds all that it finds, and finding it takes any time.
  bool is_worth_caching() const noexcept {
    return tables_.size() == 1 && tables_[0].width <= 4 && !tables_[0].contexts.empty();
  }

 private:
  static constexpr size_t lists_per_table = 16;

  static void release(rte_acl_ctx* context);

  struct Table {
    std::vector<Handle<rte_acl_ctx, release>> contexts;  // none if every key gives the same
    uint32_t width = 1;
    std::vector<uint32_t> constants;  // what they give then
  };

  std::vector<Table> tables_;
};

}  // namespace ipoib::policy
