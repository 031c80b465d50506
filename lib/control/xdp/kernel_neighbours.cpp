#include "control/xdp/kernel_neighbours.hpp"

namespace ipoib {
namespace {

using KernelState = kernel::Neighbour::State;

constexpr Duration neighbour_review_interval = 500ms;
// By default the kernel gives up after 3 s. This expires before the held packets do.
constexpr Duration kernel_answer_limit = 4s;
static_assert(kernel_answer_limit + neighbour_review_interval < HeldPackets::longest_wait);

neighbour::State shown_state(KernelState state) {
  switch (state) {
    case KernelState::incomplete: return neighbour::State::incomplete;
    case KernelState::reachable: return neighbour::State::reachable;
    case KernelState::stale: return neighbour::State::stale;
    case KernelState::probing: return neighbour::State::probe;
    case KernelState::failed: break;
  }
  return neighbour::State::failed;
}

}  // namespace

KernelNeighbours::KernelNeighbours(EventLoop& loop, const Instant& now, Interface& interface,
                                   int ifindex)
    : now_(now),
      interface_(interface),
      kernel_(ifindex, std::bind_front(&KernelNeighbours::on_entry, this)),
      watch_(loop, kernel_.fd(), [this] { kernel_.process(); }) {
  kernel_.process();
}

void KernelNeighbours::publish(const IpAddress& address, const MacAddress& mac) {
  interface_.next_hops().publish(address, NextHop::ethernet(mac, interface_.mtu()));
}

void KernelNeighbours::publish_all() {
  for (const auto& [address, entry] : kernel_.entries()) {
    if (entry.mac) publish(address, *entry.mac);
  }
}

void KernelNeighbours::on_entry(const IpAddress& address,
                                const std::optional<kernel::Neighbour>& entry) {
  stale_.erase(address);
  if (!entry) {
    changed_.erase(address);
    asked_.erase(address);
    interface_.next_hops().withdraw(address);
    return interface_.next_hops().reroute(address);
  }
  changed_[address] = now_;
  if (entry->state == KernelState::incomplete) return interface_.next_hops().withdraw(address);
  asked_.erase(address);
  if (entry->state == KernelState::stale) stale_.insert(address);
  entry->mac ? publish(address, *entry->mac)
             : interface_.next_hops().fail(address, Drop::neighbour_unreachable);
}

void KernelNeighbours::resolve(const IpAddress& address) {
  const auto known = kernel_.entries().find(address);
  if (known != kernel_.entries().end() && known->second.mac) {
    return publish(address, *known->second.mac);
  }
  if (asked_.contains(address)) return;
  NextHops& hops = interface_.next_hops();
  if (asked_.size() >= most_unresolved && !hops.is_pinned(address)) {
    return hops.fail(address, Drop::neighbour_table_full);
  }
  if (const int error = kernel_.use(address); error != 0) {
    return hops.fail(address,
                     error == ENOBUFS ? Drop::neighbour_table_full : Drop::neighbour_unreachable);
  }
  asked_.emplace(address, now_);
}

void KernelNeighbours::advance() {
  if (now_ - reviewed_ < neighbour_review_interval) return;
  reviewed_ = now_;
  NextHops& hops = interface_.next_hops();
  for (const IpAddress& address : stale_) {
    if (hops.take_used(address, NextHops::Asker::link)) kernel_.use(address);
  }
  std::erase_if(asked_, [&](const auto& asked) {
    const bool is_overdue = now_ - asked.second >= kernel_answer_limit;
    if (is_overdue) hops.fail(asked.first, Drop::neighbour_unreachable);
    return is_overdue;
  });
}

std::vector<neighbour::Neighbour> KernelNeighbours::list() const {
  std::vector<neighbour::Neighbour> all;
  for (const auto& [address, entry] : kernel_.entries()) {
    if (asked_.contains(address)) continue;
    all.push_back({address, entry.mac, shown_state(entry.state), 0, now_ - changed_.at(address)});
  }
  for (const auto& [address, since] : asked_) all.push_back({.ip = address, .age = now_ - since});
  std::ranges::sort(all, {}, &neighbour::Neighbour::ip);
  return all;
}

}  // namespace ipoib
