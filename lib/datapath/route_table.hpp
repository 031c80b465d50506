#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>

#include "datapath/peer_index.hpp"
#include "datapath/prefix_trie.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

// One family's routes in one table. It starts with a root of 256 KB, and is rebuilt with one of 64
// MB when it has grown enough to repay that. Each new route copies a few, so that no call takes
// long.
class RouteTable : Pinned {
 public:
  // A table that grows has the large root by this size.
  static constexpr size_t large_from = 4096;

  // Prefixes up to this length are kept out of the trie, where each would touch millions of
  // entries.
  static constexpr unsigned wide_bits = 3;

  struct Reader {
    PrefixTrie::Reader trie;
    const std::atomic<uint32_t>* wide_words;

    // For an address that the trie does not have.
    uint32_t wide_word(uint8_t first_byte) const noexcept {
      return wide_words[first_byte >> (8 - wide_bits)].load(std::memory_order_acquire);
    }

    template <size_t AddressSize>
    FibEntry lookup(const uint8_t* address) const noexcept {
      const uint32_t word = trie.lookup<AddressSize>(address);
      return FibEntry::from_word(word != 0 ? word : wide_word(address[0]));
    }
  };

  // `peers`, if any, is kept in step with it.
  RouteTable(Family family, TrieNodes& nodes, Rcu& rcu, PeerIndex* peers = nullptr);

  Reader reader() const noexcept {
    return {published_.load(std::memory_order_acquire)->reader(), wide_words_.data()};
  }
  FibEntry lookup(const IpAddress& address) const noexcept {
    const uint8_t* bytes = address.wire_bytes().data();
    return address.is_v4() ? reader().lookup<4>(bytes) : reader().lookup<16>(bytes);
  }

  // Whether no route to it is longer than `length`, which is at most wide_bits.
  bool has_none_longer(const IpAddress& address, unsigned length) const noexcept;

  // For the control core. A prefix has no host bits. False if the table is full.
  bool set(const IpPrefix& prefix, FibEntry target);
  void erase(const IpPrefix& prefix);

 private:
  void publish_wide_routes();
  void erase_from_tries(const IpPrefix& prefix);
  bool is_copied(const IpPrefix& prefix) const { return large_ && prefix < next_to_copy_; }
  void grow();

  Family family_;
  TrieNodes& nodes_;
  Rcu& rcu_;
  PeerIndex* peers_;
  std::shared_ptr<PrefixTrie> trie_;
  std::atomic<const PrefixTrie*> published_;
  std::array<std::atomic<uint32_t>, 1 << wide_bits> wide_words_{};
  std::array<std::atomic<uint8_t>, 1 << wide_bits> wide_lengths_{};
  std::map<IpPrefix, FibEntry> wide_routes_;
  // Not a hash table, which would stop the control core each time it doubled.
  std::map<IpPrefix, FibEntry> routes_;
  std::array<uint32_t, 129> routes_of_length_{};
  // While it is being built. It has the routes before next_to_copy_, and so all that cover those.
  std::shared_ptr<PrefixTrie> large_;
  IpPrefix next_to_copy_;
};

// A VRF, or a table that an `ip rule` names.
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
