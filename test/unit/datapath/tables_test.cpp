#include <gtest/gtest.h>

#include <map>
#include <random>

#include "datapath/tables.hpp"

namespace ipoib {
namespace {

// Random changes to a table and to a plain map, which must then agree on every lookup.
class RandomRoutes : public testing::TestWithParam<Family> {
 protected:
  // Few byte values, so that prefixes nest and fork often.
  IpAddress some_address() {
    constexpr std::array<uint8_t, 5> values{0x20, 0x21, 0x80, 0xff, 0};
    IpAddress address = IpAddress::any(GetParam());
    for (size_t i = 16 - address.bit_count() / 8; i < 16; ++i) {
      const bool is_varied = random_() % 8 == 0;
      address.bytes.at(i) =
          is_varied ? uint8_t(random_()) : values.at(random_() % (i % 3 == 0 ? 4 : 1));
    }
    return address;
  }

  void add(uint8_t shortest) {
    const IpAddress address = some_address();
    const auto length = uint8_t(shortest + random_() % (address.bit_count() + 1 - shortest));
    const IpPrefix prefix = IpPrefix{address, length}.network();
    expected[prefix] = FibEntry(FibEntry::Kind::neighbour, 1 + random_() % 1000);
    ASSERT_TRUE(table.set(prefix, expected[prefix]));
  }

  void remove() {
    if (expected.empty()) return;
    auto victim = expected.lower_bound(IpPrefix::host(some_address()));
    if (victim == expected.end()) victim = expected.begin();
    table.erase(victim->first);
    expected.erase(victim);
  }

  void compare(int lookups) {
    for (int i = 0; i < lookups; ++i) {
      const IpAddress address = some_address();
      FibEntry best;
      for (int length = address.bit_count(); length >= 0 && best == FibEntry{}; --length) {
        const auto found = expected.find(IpPrefix{address, uint8_t(length)}.network());
        if (found != expected.end()) best = found->second;
      }
      ASSERT_EQ(table.lookup(address), best) << to_string(address);
    }
  }

  void empty_it() {
    while (!expected.empty()) remove();
    compare(20);
    tables.rcu.release_all();
    EXPECT_EQ(tables.trie_nodes.in_use(), 0U);
  }

  Tables tables{1, 1};
  RouteTable table{GetParam(), tables.trie_nodes, tables.rcu};
  std::map<IpPrefix, FibEntry> expected;

 private:
  std::mt19937 random_{7};
};

TEST_P(RandomRoutes, ASmallTableAgreesAfterEveryChange) {
  for (int change = 0; change < 1500 && !HasFailure(); ++change) {
    change % 300 < 170 ? add(0) : remove();
    compare(3);
  }
  empty_it();
}

TEST_P(RandomRoutes, ALargeTableAgreesAfterItHasBeenRebuilt) {
  while (expected.size() < RouteTable::large_from + 500) add(14);
  EXPECT_EQ(table.reader().trie.root_shift, 8U);
  compare(1000);
  for (int i = 0; i < 3000; ++i) remove();
  compare(1000);
  empty_it();
}

TEST_P(RandomRoutes, ATableIsRebuiltAFewRoutesAtATimeWhileItChanges) {
  size_t most_new_nodes = 0;
  for (int change = 0; !table.reader().trie.is_large(); ++change) {
    ASSERT_LT(change, 100'000);
    const size_t nodes = tables.trie_nodes.in_use();
    change % 16 == 0 ? remove() : add(14);
    most_new_nodes = std::max(most_new_nodes, tables.trie_nodes.in_use() - nodes);
  }
  EXPECT_LE(expected.size(), RouteTable::large_from);
  EXPECT_LE(most_new_nodes, 20U);
  compare(3000);
  empty_it();
}

INSTANTIATE_TEST_SUITE_P(Routes, RandomRoutes, testing::Values(Family::ipv4, Family::ipv6));

TEST(Neighbours, AreFoundByInterfaceAndAddressUntilErased) {
  Tables tables(1, 1);
  std::vector<uint32_t> indices;
  indices.reserve(20'000);
  const auto address = [](uint32_t i) { return IpAddress::v4(0x0a000000 + i / 2 * 4096); };
  for (uint32_t i = 0; i < 20'000; ++i) {
    indices.push_back(tables.neighbours.insert(i % 2, address(i)).value());
  }
  for (uint32_t i = 0; i < indices.size(); i += 3) tables.neighbours.erase(indices[i]);
  for (uint32_t i = 0; i < indices.size(); ++i) {
    ASSERT_EQ(tables.neighbours.reader().find(i % 2, address(i)), i % 3 == 0 ? 0 : indices[i]);
  }
}

TEST(Rcu, ReleaseWaitsForTheSlowestWorker) {
  Rcu rcu(2);
  bool released = false;
  const uint64_t before = rcu.current();
  rcu.retire([&] { released = true; });
  rcu.collect();
  rcu.report(0, rcu.current());
  rcu.report(1, before);
  rcu.collect();
  EXPECT_FALSE(released);
  rcu.report(1, rcu.current());
  rcu.collect();
  EXPECT_TRUE(released);
}

}  // namespace
}  // namespace ipoib
