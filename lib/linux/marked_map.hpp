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

  std::vector<Key> keys() const {
    std::vector<Key> all;
    all.reserve(items_.size());
    for (const auto& [key, item] : items_) all.push_back(key);
    return all;
  }

  void unmark() {
    for (auto& [key, item] : items_) item.marked = false;
  }

  // Removes and returns the keys that were not set since unmark().
  std::vector<Key> sweep() {
    std::vector<Key> stale;
    for (const auto& [key, item] : items_) {
      if (!item.marked) stale.push_back(key);
    }
    for (const Key& key : stale) items_.erase(key);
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
