#include "linux/pass.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace ipoib::kernel {
namespace {

// A file may have 100,000 routes by one interface.
constexpr size_t most_listed = 100;

}  // namespace

void Pass::update_inventory() {
  if (std::exchange(has_attempted, false)) inventory = read_inventory();
}

bool Pass::attempt(const std::function<void()>& change) {
  if (only_looks) return false;
  has_attempted = true;
  try {
    change();
    return true;
  } catch (const Error& error) {
    if (faults.size() < most_listed) faults.emplace_back(error.what());
    return false;
  }
}

bool Pass::mend(const std::string& subject, std::string evidence,
                const std::function<void()>& change) {
  if (only_looks && drifts.size() < most_listed) drifts.push_back({subject, std::move(evidence)});
  return attempt(change);
}

bool Pass::restore(const std::string& subject, std::string evidence,
                   const std::function<void()>& change) {
  if (only_looks && drifts.size() < most_listed)
    drifts.push_back({subject, std::move(evidence), true});
  return attempt(change);
}

const Netdev* Pass::link(const std::string& name) const {
  const auto found = inventory.find(name);
  if (found == inventory.end()) return nullptr;
  const Netdev& netdev = found->second;
  const bool is_ours = netdev.is_tap && netdev.is_marked(Mark::Kind::made, owner);
  return is_ours || wanted.links.at(name).is_shared ? &netdev : nullptr;
}

const Netdev* Pass::vrf(const std::string& name) const {
  const auto found = inventory.find(name);
  return found != inventory.end() && found->second.vrf_table ? &found->second : nullptr;
}

bool Pass::has_own_marks() const {
  return std::ranges::any_of(inventory, [this](const auto& entry) {
    return entry.second.mark && entry.second.mark->owner == owner;
  });
}

bool Pass::has_other_owner() const {
  return std::ranges::any_of(inventory, [this](const auto& entry) {
    return entry.second.mark && entry.second.mark->owner != owner;
  });
}

}  // namespace ipoib::kernel
