#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>

#include "datapath/peer_index.hpp"
#include "datapath/prefix_trie.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

// One family's routes in one VRF. It starts with a root of 256 KB, and is rebuilt with one of 64 MB
// when it has grown enough to repay that. Each new route copies a few, so that no call takes long.
class RouteTable : Pinned {
 public:
  // A table that grows has the large root by this size.
  static constexpr size_t large_from = 4096;

  struct Reader {
    PrefixTrie::Reader trie;
    uint32_t default_word;

    template <size_t AddressSize>
    FibEntry lookup(const uint8_t* address) const noexcept {
      const uint32_t word = trie.lookup<AddressSize>(address);
      return FibEntry::from_word(word != 0 ? word : default_word);
    }
  };

  // `peers`, if any, is kept in step with it.
  RouteTable(Family family, TrieNodes& nodes, Rcu& rcu, PeerIndex* peers = nullptr);

  Reader reader() const noexcept {
    return {published_.load(std::memory_order_acquire)->reader(),
            default_word_.load(std::memory_order_acquire)};
  }
  FibEntry lookup(const IpAddress& address) const noexcept {
    const uint8_t* bytes = address.wire_bytes().data();
    return address.is_v4() ? reader().lookup<4>(bytes) : reader().lookup<16>(bytes);
  }

  // For the control core. A prefix has no host bits. False if the table is full.
  bool set(const IpPrefix& prefix, FibEntry target);
  void erase(const IpPrefix& prefix);

 private:
  void erase_from_tries(const IpPrefix& prefix);
  bool is_copied(const IpPrefix& prefix) const { return large_ && prefix < next_to_copy_; }
  void grow();

  Family family_;
  TrieNodes& nodes_;
  Rcu& rcu_;
  PeerIndex* peers_;
  std::shared_ptr<PrefixTrie> trie_;
  std::atomic<const PrefixTrie*> published_;
  // Kept out of the trie, where it would touch every entry.
  std::atomic<uint32_t> default_word_{0};
  // Not a hash table, which would stop the control core each time it doubled.
  std::map<IpPrefix, FibEntry> routes_;
  std::array<uint32_t, 129> routes_of_length_{};
  // While it is being built. It has the routes before next_to_copy_, and so all that cover those.
  std::shared_ptr<PrefixTrie> large_;
  IpPrefix next_to_copy_;
};

// A VRF.
struct RoutingDomain {
  RoutingDomain(TrieNodes& nodes, Rcu& rcu)
      : peers(rcu, [this](const IpAddress& address) { return lookup(address); }),
        ipv4(Family::ipv4, nodes, rcu, &peers),
        ipv6(Family::ipv6, nodes, rcu, &peers) {}

  RouteTable& of(Family family) noexcept { return family == Family::ipv4 ? ipv4 : ipv6; }
  const RouteTable& of(Family family) const noexcept {
    return family == Family::ipv4 ? ipv4 : ipv6;
  }
  FibEntry lookup(const IpAddress& address) const noexcept {
    return of(address.family()).lookup(address);
  }

  PeerIndex peers;
  RouteTable ipv4;
  RouteTable ipv6;
};

}  // namespace ipoib
