#include "linux/neighbours.hpp"

#include <poll.h>

#include "base/time.hpp"
#include "namespace_test.hpp"

namespace ipoib::kernel {
namespace {

using State = Neighbour::State;

void process(Neighbours& neighbours) {
  if (neighbours.read_events()) neighbours.apply(neighbours.dump());
}

// A veth from `near` to `far`, whose kernel answers for 2001:db8:c::2.
class KernelNeighboursTest : public NamespaceTest {
 protected:
  void follow() {
    ip("link add near up type veth peer name far address 02:00:00:00:00:22\n"
       "link set far up\n"
       "address add 203.0.113.1/24 dev near\n"
       "address add 2001:db8:c::1/64 dev near nodad\n"
       "address add 2001:db8:c::2/64 dev far nodad noprefixroute\n"
       "neighbour add 203.0.113.9 lladdr 02:00:00:00:00:09 dev near nud permanent\n"
       "neighbour add 203.0.113.8 lladdr 02:00:00:00:00:08 dev far");
    neighbours.emplace(links_->index_of("near"),
                       [this](const IpAddress& address, const std::optional<Neighbour>& entry) {
                         heard[address] = entry;
                       });
    process(*neighbours);
  }

  bool becomes(std::string_view text, State state) {
    for (const Instant end = Clock::now() + 20s; Clock::now() < end; process(*neighbours)) {
      const auto& entry = heard[address(text)];
      if (entry && entry->state == state) return true;
      pollfd readable{neighbours->fd(), POLLIN};
      poll(&readable, 1, 100);
    }
    return false;
  }

  std::optional<Neighbours> neighbours;
  std::map<IpAddress, std::optional<Neighbour>> heard;
};

TEST_F(KernelNeighboursTest, ReportsWhatExistsOnItsOwnInterfaceAndWhatGoes) {
  follow();
  EXPECT_EQ(heard.at(address("203.0.113.9"))->mac, (MacAddress{{2, 0, 0, 0, 0, 9}}));
  EXPECT_FALSE(heard.contains(address("203.0.113.8")));
  ip("neighbour del 203.0.113.9 dev near");
  process(*neighbours);
  EXPECT_FALSE(heard.at(address("203.0.113.9")));
}

TEST_F(KernelNeighboursTest, HasTheKernelResolve) {
  follow();
  // It solicits only from a link-local address, which on a busy host can take over three tries.
  set_sysctl("ipv6/neigh/near/mcast_solicit", 20);
  EXPECT_EQ(neighbours->use(address("2001:db8:c::2")), 0);
  ASSERT_TRUE(becomes("2001:db8:c::2", State::reachable));
  EXPECT_EQ(heard.at(address("2001:db8:c::2"))->mac, (MacAddress{{2, 0, 0, 0, 0, 0x22}}));
}

TEST_F(KernelNeighboursTest, ReportsEachFailure) {
  follow();
  set_sysctl("ipv4/neigh/near/retrans_time_ms", 20);
  for (int attempt = 0; attempt < 2; ++attempt) {
    heard.clear();
    EXPECT_EQ(neighbours->use(address("203.0.113.77")), 0);
    EXPECT_TRUE(becomes("203.0.113.77", State::failed));
  }
}

TEST_F(KernelNeighboursTest, LeavesAPermanentEntryPermanent) {
  follow();
  EXPECT_EQ(neighbours->use(address("203.0.113.9")), 0);
  Neighbours afresh(links_->index_of("near"), [](const auto&, const auto&) {});
  process(afresh);
  EXPECT_TRUE(afresh.entries().at(address("203.0.113.9")).is_administered);
}

TEST_F(KernelNeighboursTest, CatchesUpAfterAnOverflow) {
  follow();
  std::string lines;
  for (int i = 1; i <= 3000; ++i) {
    lines += fmt::format("neighbour add 2001:db8:c::1:{:x} lladdr 02:00:00:00:00:01 dev near\n", i);
  }
  ip(lines + "neighbour del 203.0.113.9 dev near");
  process(*neighbours);
  EXPECT_TRUE(heard.at(address("2001:db8:c::1:bb8")));
  EXPECT_FALSE(heard.at(address("203.0.113.9")));
}

}  // namespace
}  // namespace ipoib::kernel
