#pragma once

#include <array>
#include <span>
#include <vector>

#include "datapath/policy/classifier.hpp"

namespace ipoib::policy {

// Classifies by bit vectors, for lists whose rte_acl tries would be too large. Each field's values
// are cut into intervals, each with a bit for every entry that matches there, and a key's matches
// are the AND of its intervals (Lakshman and Stiliadis, 1998; with the aggregation of Baboescu and
// Varghese, 2001). Its size grows with the sum of the listed values, and never with their product.
class BitVectors {
 public:
  BitVectors(Family family, std::span<const Classifier::List> lists, const SideOf& side_of);

  void classify(std::span<const Key> keys, Classifier::Results& results) const noexcept;

 private:
  // An interval differs little from the one before, so they share most of these.
  using Block = std::array<uint64_t, 8>;

  struct Axis {
    Field field;
    // Of each interval:
    std::vector<Point> starts;
    std::vector<uint32_t> blocks;     // block_count_ indices into blocks_
    std::vector<uint64_t> summaries;  // summary_size_ words: a bit for each word that is not 0
    // A search starts from the value's first 16 bits, which for most fields also end it.
    unsigned shift = 0;
    std::vector<uint32_t> firsts;  // the interval of the lowest value with those bits
    size_t most_candidates = 1;
  };
  struct Entry {
    Ranges ranges;
    size_t bit;
  };
  using Intervals = std::array<uint32_t, field_count>;  // one on each axis

  void add_axis(Field field, std::span<const Entry> entries);
  void index(Axis& axis) const;
  void match(const Intervals& intervals, size_t key, Classifier::Results& results) const noexcept;

  Family family_;
  size_t list_count_;
  std::vector<uint32_t> values_;       // by bit
  std::vector<uint8_t> list_of_word_;  // each list starts a word
  size_t block_count_;
  size_t summary_size_;
  std::vector<Block> blocks_;
  std::vector<Axis> axes_;
};

}  // namespace ipoib::policy
