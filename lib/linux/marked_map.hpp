#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace ipoib::kernel {

// A map that can tell which of its keys a dump did not mention.
template <typename Key, typename Value>
class MarkedMap {
 public:
  const Value* find(const Key& key) const {
    const auto found = items_.find(key);
    return found == items_.end() ? nullptr : &found->second.value;
  }

  // Marks the key. Returns its previous value.
  std::optional<Value> set(const Key& key, const Value& value) {
    const auto [item, added] = items_.try_emplace(key, Item{value});
    item->second.marked = true;
    return added ? std::nullopt : std::optional(std::exchange(item->second.value, value));
  }

  bool erase(const Key& key) { return items_.erase(key) != 0; }

  // The first key that is not less than this one.
  const Key* lower_bound(const Key& key) const {
    const auto found = items_.lower_bound(key);
    return found == items_.end() ? nullptr : &found->first;
  }
  // The first that is greater.
  const Key* upper_bound(const Key& key) const {
    const auto found = items_.upper_bound(key);
    return found == items_.end() ? nullptr : &found->first;
  }

  void unmark() {
    for (auto& [key, item] : items_) item.marked = false;
  }

  // The keys that were not set since unmark().
  std::vector<Key> unmarked() const {
    std::vector<Key> stale;
    for (const auto& [key, item] : items_) {
      if (!item.marked) stale.push_back(key);
    }
    return stale;
  }

 private:
  struct Item {
    Value value;
    bool marked = false;
  };

  std::map<Key, Item> items_;
};

}  // namespace ipoib::kernel
