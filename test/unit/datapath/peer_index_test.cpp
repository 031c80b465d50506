#include <gtest/gtest.h>

#include <random>

#include "datapath/tables.hpp"

namespace ipoib {
namespace {

class Peers : public testing::Test {
 protected:
  void add(InterfaceId interface, uint32_t number) { add(interface, IpAddress::v4(number)); }
  void remove(InterfaceId interface, uint32_t number) { remove(interface, IpAddress::v4(number)); }
  void add(InterfaceId interface, const IpAddress& address) {
    vrf.peers.add(address, interface, tables.neighbours.insert(interface, address).value());
  }
  void remove(InterfaceId interface, const IpAddress& address) {
    vrf.peers.remove(address, interface);
    tables.neighbours.erase(tables.neighbours.reader().find(interface, address));
  }
  void pass_epoch() {
    tables.rcu.collect();
    tables.rcu.report(0, tables.rcu.current());
    tables.rcu.collect();
  }

  uint32_t by_index(uint32_t number) const { return vrf.peers.reader().find(number); }
  uint32_t by_route_and_hash(uint32_t number) const {
    return by_route_and_hash(IpAddress::v4(number));
  }
  uint32_t by_route_and_hash(const IpAddress& address) const {
    const FibEntry target = vrf.lookup(address);
    if (target.kind() != FibEntry::Kind::on_link) return 0;
    return tables.neighbours.reader().find(target.index(), address);
  }

  Tables tables{1, 1};
  RoutingDomain vrf{tables.trie_nodes, tables.rcu};
};

TEST_F(Peers, TheIndexAgreesWithRoutesAndNeighboursAfterEveryChange) {
  // Few, and at the edges of pages, so that pages empty and change hands.
  std::vector<uint32_t> numbers;
  for (const uint32_t page : {0x0a00, 0x0a01, 0x0a02, 0x0b00, 0xc0a8}) {
    for (const uint32_t place : {0, 1, 0x100, 0xffff}) numbers.push_back(page << 16 | place);
  }
  constexpr std::array<uint8_t, 7> lengths{0, 8, 15, 16, 24, 31, 32};
  std::mt19937 random(1);
  size_t found = 0;
  for (unsigned change = 0; change < 20'000; ++change) {
    const uint32_t number = numbers[random() % numbers.size()];
    const InterfaceId interface = random() % 2;
    const IpAddress address = IpAddress::v4(number);
    const IpPrefix prefix = IpPrefix{address, lengths.at(random() % lengths.size())}.network();
    const bool is_growing = change % 1000 < 500;
    switch (random() % 8) {
      case 0: vrf.ipv4.set(prefix, {FibEntry::Kind::on_link, interface}); break;
      case 1: vrf.ipv4.set(prefix, {FibEntry::Kind::neighbour, interface}); break;
      case 2:
      case 3: vrf.ipv4.erase(prefix); break;
      case 4: pass_epoch(); break;
      default:
        if (tables.neighbours.reader().find(interface, address) != 0) {
          remove(interface, number);
        } else if (is_growing) {
          add(interface, number);
        }
    }
    for (const uint32_t each : numbers) {
      ASSERT_EQ(by_index(each), by_route_and_hash(each)) << change << ": " << std::hex << each;
      found += by_index(each) != 0 ? 1 : 0;
    }
  }
  EXPECT_GT(found, 20'000U);
}

TEST_F(Peers, AGuessForIpv6IsOnlyEverTheNeighbourOfTheBestRoute) {
  std::vector<IpAddress> addresses;
  for (const uint8_t subnet : {0, 1, 0x80}) {
    for (const uint32_t host : {1, 2, 0x100, 0x10001}) {
      addresses.push_back(IpAddress{{0xfd, 0, 0, 0, 0, 0, 0, subnet}}.plus(host));
    }
  }
  constexpr std::array<uint8_t, 6> lengths{0, 16, 57, 64, 120, 128};
  const NeighbourTable::Reader neighbours = tables.neighbours.reader();
  std::mt19937 random(1);
  size_t found = 0;
  for (unsigned change = 0; change < 20'000; ++change) {
    const IpAddress address = addresses[random() % addresses.size()];
    const InterfaceId interface = random() % 2;
    const IpPrefix prefix = IpPrefix{address, lengths.at(random() % lengths.size())}.network();
    switch (random() % 8) {
      case 0: vrf.ipv6.set(prefix, {FibEntry::Kind::on_link, interface}); break;
      case 1: vrf.ipv6.set(prefix, {FibEntry::Kind::neighbour, interface}); break;
      case 2:
      case 3: vrf.ipv6.erase(prefix); break;
      case 4: pass_epoch(); break;
      default:
        neighbours.find(interface, address) != 0 ? remove(interface, address)
                                                 : add(interface, address);
    }
    for (const IpAddress& each : addresses) {
      const auto halves = load<std::array<uint64_t, 2>>(&each);
      const uint32_t guess = vrf.peers.reader().guess(halves[0], halves[1]);
      ASSERT_EQ(guess, by_route_and_hash(each)) << change << ": " << to_string(each);
      found += guess != 0 ? 1 : 0;
    }
  }
  EXPECT_GT(found, 10'000U);
}

TEST_F(Peers, APageChangesHandsOnlyOnceNoWorkerCanBeReadingIt) {
  const auto in_page = [](uint32_t page) { return 0x0a000001 + (page << 16); };
  vrf.ipv4.set({IpAddress::v4(0x0a000000), 8}, {FibEntry::Kind::on_link, 0});
  for (uint32_t page = 0; page <= PeerIndex::most_pages; ++page) {
    add(0, in_page(page));
    const bool has_page = page < PeerIndex::most_pages;
    EXPECT_EQ(by_index(in_page(page)), has_page ? by_route_and_hash(in_page(page)) : 0);
  }
  remove(0, in_page(0));
  add(0, in_page(100));
  EXPECT_EQ(by_index(in_page(100)), 0U);
  pass_epoch();
  add(0, in_page(101));
  EXPECT_EQ(by_index(in_page(101)), by_route_and_hash(in_page(101)));
  EXPECT_EQ(by_index(in_page(0)), 0U);
}

}  // namespace
}  // namespace ipoib
