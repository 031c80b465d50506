#include "datapath/peer_index.hpp"

namespace ipoib {
namespace {

uint32_t number_of(const IpAddress& address) { return load<Be32>(address.wire_bytes().data()); }

}  // namespace

void PeerIndex::add(const IpAddress& address, InterfaceId interface, uint32_t neighbour) {
  if (!address.is_unicast()) return;
  if (!peers_like(address).emplace(std::pair(address, interface), neighbour).second) return;
  if (address.is_v4()) {
    const uint32_t number = number_of(address) >> 16;
    Page& page = pages_[number];
    if (page.peers++ == 0) words_[number].store(page.offset = take_page());
  }
  publish(address, neighbour);
}

void PeerIndex::remove(const IpAddress& address, InterfaceId interface) {
  const auto peer = peers_like(address).extract({address, interface});
  if (!peer) return;
  publish(address, peer.mapped());
  if (!address.is_v4()) return;
  const auto page = pages_.find(number_of(address) >> 16);
  if (--page->second.peers != 0) return;
  words_[page->first].store(0);
  if (page->second.offset != 0) retired_.push_back({page->second.offset, rcu_.mark()});
  pages_.erase(page);
}

void PeerIndex::refresh(const IpPrefix& prefix) {
  const Peers& peers = peers_like(prefix.address);
  for (auto peer = peers.lower_bound({prefix.address, 0});
       peer != peers.end() && prefix.contains(peer->first.first); ++peer) {
    publish(peer->first.first, peer->second);
  }
}

// A page is reused only after an RCU grace period.
uint32_t PeerIndex::take_page() {
  if (!retired_.empty() && rcu_.has_passed(retired_.front().epoch)) {
    const uint32_t offset = retired_.front().offset;
    retired_.pop_front();
    return offset;
  }
  return pages_issued_ < most_pages ? ++pages_issued_ * page_stride : 0;
}

void PeerIndex::publish(const IpAddress& address, uint32_t changed) {
  const Peers& peers = peers_like(address);
  const FibEntry target = route_(address);
  const auto peer = target == FibEntry(FibEntry::Kind::on_link, target.index())
                        ? peers.find({address, InterfaceId(target.index())})
                        : peers.end();
  const uint32_t neighbour = peer != peers.end() ? peer->second : 0;
  if (!address.is_v4()) {
    const auto halves = load<std::array<uint64_t, 2>>(&address);
    std::atomic<uint32_t>& slot = slots_[slot_of(halves[0], halves[1])];
    if (neighbour != 0 || slot.load() == changed) slot.store(neighbour, std::memory_order_release);
  } else if (const uint32_t offset = pages_.at(number_of(address) >> 16).offset) {
    words_[offset + uint16_t(number_of(address))].store(neighbour, std::memory_order_release);
  }
}

}  // namespace ipoib
