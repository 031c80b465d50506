#include "datapath/fragments.hpp"

#include <gtest/gtest.h>

#include <random>

#include "device/buffers.hpp"
#include "protocol/wire/checksum.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

class Fragmenting : public testing::Test {
 protected:
  using Octets = std::vector<uint8_t>;

  // A record of the route, which is not copied, and a router alert, which is.
  const Octets options{7, 3, 4, 1, 0x94, 4, 0, 0};
  const Octets later_options{1, 1, 1, 1, 0x94, 4, 0, 0};

  Octets make(size_t length, bool has_options, uint16_t fragment) {
    Octets bytes(length);
    std::ranges::generate(bytes, std::ref(random));
    store(bytes.data(), Ipv4Header{.version_and_length = uint8_t(has_options ? 0x47 : 0x45),
                                   .total_length = uint16_t(length),
                                   .identification = 77,
                                   .fragment = fragment});
    if (has_options) std::ranges::copy(options, bytes.begin() + sizeof(Ipv4Header));
    return bytes;
  }

  static Octets contents_of(const rte_mbuf* packet) {
    Octets bytes;
    for (; packet != nullptr; packet = packet->next) {
      std::ranges::copy(first_segment(packet), std::back_inserter(bytes));
    }
    return bytes;
  }

  std::mt19937 random{1};
  Pool pool = create_pool(511, 2048, SOCKET_ID_ANY, 0);
};

TEST_F(Fragmenting, TheFragmentsOfAnyPacketFitAndMakeItUp) {
  for (unsigned round = 0; round < 500; ++round) {
    const uint16_t mtu = 252 + random() % 9000;
    const bool has_options = random() % 2 == 0;
    const uint16_t start = random() % 2 == 0 ? 0 : random() % 100;
    const uint16_t more = random() % 2 == 0 ? 0 : Ipv4Header::more_fragments;
    const Octets whole =
        make(mtu + 1 + random() % (round % 2 == 0 ? 16 : 50'000), has_options, start | more);
    rte_mbuf* const packet = make_packet(whole, pool.get());
    std::vector<rte_mbuf*> fragments(count_fragments(packet, mtu));
    ASSERT_TRUE(cut_into_fragments(packet, mtu, pool.get(), fragments));

    Octets payload;
    const ptrdiff_t size = has_options ? 28 : 20;
    for (rte_mbuf* fragment : fragments) {
      const Octets bytes = contents_of(fragment);
      const auto header = load<Ipv4Header>(bytes.data());
      ASSERT_LE(bytes.size(), mtu);
      ASSERT_EQ(header.total_length, bytes.size());
      ASSERT_EQ(fragment->pkt_len, bytes.size());
      ASSERT_EQ(header.identification, 77);
      ASSERT_TRUE(Checksum().add(Bytes(bytes).first(size)).is_valid());
      const uint16_t flag = fragment == fragments.back() ? more : Ipv4Header::more_fragments;
      ASSERT_EQ(header.fragment, (start + payload.size() / 8) | flag);
      if (has_options) {
        ASSERT_EQ(Octets(bytes.begin() + 20, bytes.begin() + size),
                  payload.empty() ? options : later_options);
      }
      payload.insert(payload.end(), bytes.begin() + size, bytes.end());
    }
    ASSERT_EQ(payload, Octets(whole.begin() + size, whole.end()));
    rte_pktmbuf_free_bulk(fragments.data(), fragments.size());
  }
  EXPECT_TRUE(rte_mempool_full(pool.get()));
}

TEST_F(Fragmenting, WithTooFewBuffersNothingChanges) {
  const Octets whole = make(40'000, false, 0);
  rte_mbuf* const packet = make_packet(whole, pool.get());
  std::vector<rte_mbuf*> fragments(count_fragments(packet, 68));
  ASSERT_GT(fragments.size(), 511U);
  EXPECT_FALSE(cut_into_fragments(packet, 68, pool.get(), fragments));
  EXPECT_EQ(contents_of(packet), whole);
  rte_pktmbuf_free(packet);
  EXPECT_TRUE(rte_mempool_full(pool.get()));
}

}  // namespace
}  // namespace ipoib
