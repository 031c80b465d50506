#include "datapath/policy/bit_vectors.hpp"

#include <algorithm>
#include <bit>

namespace ipoib::policy {

BitVectors::BitVectors(Family family, std::span<const Classifier::List> lists,
                       const SideOf& side_of)
    : family_(family), list_count_(lists.size()), blocks_(1) {
  std::vector<Entry> entries;
  for (size_t list = 0; list < lists.size(); ++list) {
    for (const Classifier::Entry& entry : lists[list]) {
      entries.push_back({{*entry.match, family, side_of}, values_.size()});
      values_.push_back(entry.value);
    }
    list_of_word_.resize((values_.size() + 63) / 64, list);
    values_.resize(64 * list_of_word_.size());
  }
  block_count_ = (list_of_word_.size() + 7) / 8;
  summary_size_ = (list_of_word_.size() + 63) / 64;
  for (size_t field = 0; field < field_count; ++field) add_axis(Field(field), entries);
}

void BitVectors::add_axis(Field field, std::span<const Entry> entries) {
  // Where each entry's bit flips.
  std::vector<std::pair<Point, size_t>> flips;
  for (const auto& [ranges, bit] : entries) {
    if (ranges.of(field).empty()) flips.emplace_back(0, bit);
    for (const auto [first, last] : ranges.of(field)) {
      flips.emplace_back(first, bit);
      if (last + 1 != 0) flips.emplace_back(last + 1, bit);
    }
  }
  std::ranges::sort(flips);
  // One axis is needed even if no entry asks anything.
  if (!axes_.empty() && (flips.empty() || flips.back().first == 0)) return;

  Axis& axis = axes_.emplace_back(Axis{field});
  std::vector<uint32_t> blocks(block_count_);
  std::vector<uint64_t> summary(summary_size_);
  auto flip = flips.begin();
  for (Point start = 0;; start = flip->first) {
    const size_t shared_blocks = blocks_.size();
    for (; flip != flips.end() && flip->first == start; ++flip) {
      const size_t word = flip->second / 64;
      uint32_t& block = blocks[word / 8];
      if (block < shared_blocks) {
        blocks_.push_back(blocks_[block]);
        block = blocks_.size() - 1;
      }
      uint64_t& bits = blocks_[block][word % 8];
      const bool was_empty = bits == 0;
      bits ^= uint64_t{1} << flip->second % 64;
      if (was_empty || bits == 0) summary[word / 64] ^= uint64_t{1} << word % 64;
    }
    axis.starts.push_back(start);
    axis.blocks.insert(axis.blocks.end(), blocks.begin(), blocks.end());
    axis.summaries.insert(axis.summaries.end(), summary.begin(), summary.end());
    if (flip == flips.end()) return index(axis);
  }
}

void BitVectors::index(Axis& axis) const {
  const unsigned bits = bits_of(axis.field, family_);
  axis.shift = bits - std::min(bits, 16U);
  uint32_t interval = 0;
  const auto move_to = [&](Point point) {
    while (interval + 1 < axis.starts.size() && axis.starts[interval + 1] <= point) ++interval;
    return interval;
  };
  for (Point top = 0; top >> (bits - axis.shift) == 0; ++top) {
    const uint32_t first = axis.firsts.emplace_back(move_to(top << axis.shift));
    const uint32_t last = move_to(((top + 1) << axis.shift) - 1);
    axis.most_candidates = std::max<size_t>(axis.most_candidates, last - first + 1);
  }
  // So that no search runs past the end.
  for (uint32_t& first : axis.firsts) {
    first = std::min<size_t>(first, axis.starts.size() - axis.most_candidates);
  }
}

void BitVectors::classify(std::span<const Key> keys, Classifier::Results& results) const noexcept {
  std::array<Intervals, Classifier::most_keys> intervals;
  std::array<Point, Classifier::most_keys> points;
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Axis& axis = axes_[i];
    for (size_t key = 0; key < keys.size(); ++key) {
      points[key] = point_of(keys[key], axis.field, family_);
      intervals[key][i] = axis.firsts[size_t(points[key] >> axis.shift)];
    }
    // All keys take each step of the binary search together, so that their cache misses overlap.
    for (size_t left = axis.most_candidates; left > 1; left -= left / 2) {
      const auto half = uint32_t(left / 2);
      for (size_t key = 0; key < keys.size(); ++key) {
        uint32_t& interval = intervals[key][i];
        interval += half * uint32_t(axis.starts[interval + half] <= points[key]);
      }
    }
  }
  for (size_t key = 0; key < keys.size(); ++key) match(intervals[key], key, results);
}

void BitVectors::match(const Intervals& intervals, size_t key,
                       Classifier::Results& results) const noexcept {
  for (size_t list = 0; list < list_count_; ++list) results.set(key, list, 0);
  for (size_t part = 0; part < summary_size_; ++part) {
    uint64_t words = ~uint64_t{0};
    for (size_t i = 0; i < axes_.size(); ++i) {
      words &= axes_[i].summaries[intervals[i] * summary_size_ + part];
    }
    for (; words != 0; words &= words - 1) {
      const size_t word = 64 * part + std::countr_zero(words);
      const size_t list = list_of_word_[word];
      if (results.at(key, list) != 0) continue;
      uint64_t bits = ~uint64_t{0};
      for (size_t i = 0; i < axes_.size(); ++i) {
        bits &= blocks_[axes_[i].blocks[intervals[i] * block_count_ + word / 8]][word % 8];
      }
      if (bits != 0) results.set(key, list, values_[64 * word + std::countr_zero(bits)]);
    }
  }
}

}  // namespace ipoib::policy
