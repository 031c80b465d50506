#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/handle.hpp"
#include "config/config.hpp"
#include "datapath/policy/ranges.hpp"

struct rte_acl_ctx;

namespace ipoib::policy {

class BitVectors;

// Finds the first match in each of several lists at once, for one IP version: with rte_acl if its
// tries are of a bearable size, and otherwise with BitVectors.
class Classifier {
 public:
  static constexpr size_t most_lists = 64;
  static constexpr size_t most_keys = 64;
  // Building so many takes up to 600 MB of heap.
  static constexpr size_t most_trie_nodes = 400'000;

  struct Entry {
    const config::Match* match;
    uint32_t value;  // not 0, and rising along a list
  };
  using List = std::vector<Entry>;

  // For each key and list: the value of the first match, or 0.
  class Results {
   public:
    using Four = std::array<uint32_t, 4>;

    uint32_t at(size_t key, size_t list) const noexcept { return values_[key][list]; }
    Four first_four(size_t key) const noexcept { return load<Four>(values_[key].data()); }
    void set(size_t key, const Four& values) noexcept { store(values_[key].data(), values); }
    void set(size_t key, size_t list, uint32_t value) noexcept { values_[key][list] = value; }

   private:
    // The odd length spreads the keys over the cache's sets.
    std::array<std::array<uint32_t, most_lists + 4>, most_keys> values_{};
  };

  Classifier(Family family, std::span<const List> lists, const SideOf& side_of, size_t most_nodes);
  ~Classifier();

  void classify(std::span<const Key> keys, Results& results) const noexcept;
  // Whether Results::Four holds all that it finds, and finding it takes any time.
  bool is_worth_caching() const noexcept { return is_worth_caching_; }

 private:
  static constexpr size_t lists_per_table = 16;

  static void release(rte_acl_ctx* context);

  struct Table {
    std::vector<Handle<rte_acl_ctx, release>> contexts;  // none if every key gives the same
    uint32_t width = 1;
    std::vector<uint32_t> constants;  // what they give then
  };

  bool make_tries(Family family, std::span<const List> lists, const SideOf& side_of,
                  size_t most_nodes);

  std::vector<Table> tables_;
  std::unique_ptr<BitVectors> bit_vectors_;  // in their place
  bool is_worth_caching_;
};

}  // namespace ipoib::policy
