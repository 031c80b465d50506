#include "datapath/peer_index.hpp"

namespace ipoib {
namespace {

uint32_t number_of(const IpAddress& address) { return load<Be32>(address.wire_bytes().data()); }

}  // namespace

void PeerIndex::add(const IpAddress& address, InterfaceId interface, uint32_t neighbour) {
  if (!address.is_v4() || !address.is_unicast()) return;
  const uint32_t number = number_of(address);
  if (!peers_.emplace(std::pair(number, interface), neighbour).second) return;
  Page& page = pages_[number >> 16];
  if (page.peers++ == 0) words_[number >> 16].store(page.offset = take_page());
  publish(number);
}

void PeerIndex::remove(const IpAddress& address, InterfaceId interface) {
  if (!address.is_v4()) return;
  const uint32_t number = number_of(address);
  if (peers_.erase({number, interface}) == 0) return;
  publish(number);
  const auto page = pages_.find(number >> 16);
  if (--page->second.peers != 0) return;
  words_[number >> 16].store(0);
  if (page->second.offset != 0) retired_.push_back({page->second.offset, epochs_.mark()});
  pages_.erase(page);
}

void PeerIndex::refresh(const IpPrefix& prefix) {
  for (auto peer = peers_.lower_bound({number_of(prefix.address), 0});
       peer != peers_.end() && prefix.contains(IpAddress::v4(peer->first.first)); ++peer) {
    publish(peer->first.first);
  }
}

// A page that a worker may still take for another subnet's must wait.
uint32_t PeerIndex::take_page() {
  if (!retired_.empty() && epochs_.has_passed(retired_.front().epoch)) {
    const uint32_t offset = retired_.front().offset;
    retired_.pop_front();
    return offset;
  }
  return pages_issued_ < most_pages ? ++pages_issued_ * page_stride : 0;
}

void PeerIndex::publish(uint32_t address) {
  const uint32_t offset = pages_.at(address >> 16).offset;
  if (offset == 0) return;
  const Target target = route_(IpAddress::v4(address));
  const auto peer = target.kind() == Target::Kind::on_link
                        ? peers_.find({address, InterfaceId(target.index())})
                        : peers_.end();
  words_[offset + (address & 0xffff)].store(peer != peers_.end() ? peer->second : 0,
                                            std::memory_order_release);
}

}  // namespace ipoib
