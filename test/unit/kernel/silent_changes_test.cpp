// What Linux does to routes without a notification, which the mirror must derive and not dump.
#include <fmt/core.h>

#include <linux/nexthop.h>
#include <linux/rtnetlink.h>

#include <cstdlib>
#include <random>
#include <thread>

#include "namespace_test.hpp"

namespace ipoib::kernel {
namespace {

// By the flags in a dump alone: it knows nothing of links, and so derives nothing.
std::map<RouteKey, Route> dumped_routes() {
  Recorder recorder;
  const LinkStore no_links;
  NexthopStore nexthops;
  RouteStore routes(no_links, nexthops, recorder);
  Netlink netlink;
  netlink.dump(Request(RTM_GETNEXTHOP, 0, nhmsg{}), "list", [&](const Message& message) {
    if (const auto report = parse_nexthop(message)) nexthops.set(report->id, report->nexthop);
  });
  netlink.dump(Request(RTM_GETROUTE, 0, rtmsg{}), "list", [&](const Message& message) {
    if (const auto report = parse_route(message)) routes.add_dumped(*report);
  });
  return recorder.routes;
}

class SilentChanges : public NamespaceTest {
 protected:
  // The prefixes on which the mirror and the kernel disagree. The kernel acts on a carrier late.
  std::string differences() {
    for (const Instant end = Clock::now() + 10s;; std::this_thread::sleep_for(10ms)) {
      settle();
      const auto dumped = dumped_routes();
      std::string text;
      const auto compare = [&](const auto& these, const auto& those, const char* who) {
        for (const auto& [key, route] : these) {
          if (those.contains(key) && those.at(key) == route) continue;
          text += fmt::format("{} has {} in table {}, with metric {} and {} hops\n", who,
                              key.prefix, key.table, route.metric, route.hops.size());
        }
      };
      compare(dumped, seen_.routes, "the kernel");
      compare(seen_.routes, dumped, "the mirror");
      if (text.empty() || Clock::now() > end) return text;
    }
  }

  uint64_t resyncs() const { return mirror_->statistics().resyncs; }
};

TEST_F(SilentChanges, CostNothingForTheRoutesThatTheyDoNotTouch) {
  constexpr uint32_t count = 3000;
  links_->set_carrier(a_, true);
  for (uint32_t i = 0; i < count; ++i) {
    links_->add_route(main_table, IpPrefix::host(address("10.0.0.0").plus(i)),
                      {.hops = {{a_, address("192.0.2.2")}}});
  }
  restart_mirror();
  const Mirror::Statistics before = mirror_->statistics();
  for (const char* change :
       {"address add 192.0.2.100/24 dev a", "route add 11.0.0.0/8 dev a src 192.0.2.100",
        "address delete 192.0.2.100/24 dev a", "link set dev a mode dormant state dormant",
        "link set dev a carrier off", "link set dev a carrier on", "link set dev b down",
        "link set dev b up", "address flush dev b", "link add c type veth peer name d",
        "link delete c", "nexthop add id 1 blackhole", "nexthop delete id 1"}) {
    ip(change);
    ASSERT_EQ(differences(), "") << change;
  }
  EXPECT_EQ(resyncs(), before.resyncs);
  EXPECT_LT(mirror_->statistics().work - before.work, count / 2);
}

TEST_F(SilentChanges, AnAddressStaysWhileItHasAnotherPeer) {
  ip("address flush dev b\naddress add 10.0.0.1 peer 10.0.0.2 dev b\n"
     "address add 10.0.0.1 peer 10.0.0.3 dev b\nroute add 11.0.0.0/8 dev b src 10.0.0.1\n"
     "address delete 10.0.0.1 peer 10.0.0.2 dev b");
  EXPECT_EQ(route("11.0.0.0/8"), "b");
  EXPECT_EQ(mirror_->addresses_of(b_), std::vector{prefix("10.0.0.1/32")});
  EXPECT_TRUE(seen_.addresses.contains({b_, prefix("10.0.0.1/32")}));
}

TEST_F(SilentChanges, AHopThatIsIgnoredForItsCarrierComesBackWithIt) {
  ip("route add 10.0.0.0/8 via 192.0.2.2\nroute add fd00::/8 via 2001:db8:a::2");
  EXPECT_EQ(route("10.0.0.0/8"), "a via 192.0.2.2");
  set_sysctl("ipv4/conf/all/ignore_routes_with_linkdown", 1);
  set_sysctl("ipv6/conf/a/ignore_routes_with_linkdown", 1);
  EXPECT_EQ(differences(), "");
  EXPECT_EQ(route("10.0.0.0/8"), "none");
  restart_mirror();  // which is told that they are dead
  const uint64_t before = resyncs();
  links_->set_carrier(a_, true);
  for (const Instant end = Clock::now() + 10s; Clock::now() < end && route("fd00::/8") == "none";) {
  }
  EXPECT_EQ(route("10.0.0.0/8"), "a via 192.0.2.2");
  EXPECT_EQ(route("fd00::/8"), "a via 2001:db8:a::2 metric 1024");
  EXPECT_EQ(resyncs(), before);
}

// Lines for ip(8), of which many fail.
class RandomChanges {
 public:
  // Linux does not mark an IPv4 route with an IPv6 gateway that is added without a carrier. The
  // mirror ignores such a hop like any other, so the two differ where those hops are ignored.
  RandomChanges(uint32_t seed, bool ignores_linkdown)
      : random_(seed), ipv6_gateway_(ignores_linkdown ? "" : "via inet6 fe80::2") {}

  std::string next() {
    const uint32_t kind = random_() % 20;
    if (kind < 5) return ipv4_route();
    if (kind < 9) return ipv6_route();
    if (kind < 12) return nexthop();
    return kind < 16 ? link() : own_address();
  }

 private:
  std::string pick(std::initializer_list<const char*> words) {
    return words.begin()[random_() % words.size()];
  }
  std::string device() { return pick({"a", "b", "c"}); }
  std::string verb() { return pick({"add", "add", "append", "replace", "delete"}); }
  std::string id() { return pick({"1", "2", "3", "4", "5"}); }
  // Unlike a function's arguments, a list is evaluated in order, so a seed always means the same.
  static std::string join(std::initializer_list<std::string> words) {
    std::string line;
    for (const std::string& word : words) line += word + " ";
    return line;
  }
  std::string ipv4_hop() {
    return join({pick({"", ipv6_gateway_, "via 10.9.0.2 onlink"}), "dev", device()});
  }
  std::string ipv6_hop() { return join({"via", pick({"fe80::2", "fe80::3"}), "dev", device()}); }

  std::string ipv4_route() {
    const std::string way = pick({"one", "one", "two", "two", "object", "host"});
    return join({"route", verb(), pick({"11.0.0.0/8", "12.0.0.0/8", "13.0.0.0/8"}),
                 pick({"metric 1", "metric 2", "table 7"}),
                 pick({"", "", "src 10.1.0.1", "src 10.1.0.2", "src 10.2.0.1"}),
                 way == "one"    ? ipv4_hop()
                 : way == "two"  ? join({"nexthop", ipv4_hop(), "nexthop", ipv4_hop()})
                 : way == "host" ? "scope host dev " + device()
                                 : "nhid " + id()});
  }
  std::string ipv6_route() {
    const std::string way = pick({"one", "two", "link", "object"});
    // Routes of different kinds get different metrics: where they share one, IPv6's choice of the
    // one to replace depends on more than its notifications say.
    return join({"route", verb(), pick({"fd01::/16", "fd02::/16"}),
                 way == "one"    ? "metric 2 " + ipv6_hop()
                 : way == "two"  ? join({"metric 2 nexthop", ipv6_hop(), "nexthop", ipv6_hop()})
                 : way == "link" ? "metric 3 dev " + device()
                                 : "metric 1 nhid " + id()});
  }
  std::string nexthop() {
    const std::string what = pick({"hop", "hop", "hop", "group", "group", "delete"});
    if (what == "hop") return join({"nexthop replace id", pick({"1", "2", "3"}), ipv6_hop()});
    if (what == "delete") return "nexthop delete id " + id();
    return join({"nexthop replace id", pick({"4", "5"}), "group", pick({"1", "1/2", "2,3/3"})});
  }
  std::string link() {
    if (random_() % 8 == 0) {
      return "link delete c\nlink add c type veth peer name d\nlink set dev d up\nlink set dev c "
             "up";
    }
    return join({"link set dev", pick({"a", "b", "c", "d"}),
                 pick({"down", "up", "up", "up", "carrier off", "carrier on", "carrier on",
                       "mtu 1200", "mtu 1500", "mtu 1500"})});
  }
  std::string own_address() {
    return join({"address", pick({"add", "delete"}),
                 pick({"10.1.0.1/24", "10.1.0.2/24", "10.2.0.1/32"}), "dev", device()});
  }

  std::mt19937 random_;
  const char* ipv6_gateway_;
};

class RandomSilentChanges : public SilentChanges, public testing::WithParamInterface<uint32_t> {};

uint32_t seed_count() {
  const char* asked = std::getenv("MIRROR_SEEDS");
  return asked != nullptr ? uint32_t(std::stoul(asked)) : 4;
}
INSTANTIATE_TEST_SUITE_P(Seeds, RandomSilentChanges, testing::Range(0U, seed_count()));

TEST_P(RandomSilentChanges, LeaveTheMirrorEqualToADump) {
  const uint32_t seed = GetParam();
  const bool ignores_linkdown = seed % 4 == 3;
  set_sysctl("ipv4/nexthop_compat_mode", int(seed % 2));
  set_sysctl("ipv4/conf/all/promote_secondaries", int(seed / 2 % 2));
  set_sysctl("ipv6/route/skip_notify_on_dev_down", int(seed % 3 == 0));
  set_sysctl("ipv4/conf/all/ignore_routes_with_linkdown", int(ignores_linkdown));
  set_sysctl("ipv6/conf/all/ignore_routes_with_linkdown", int(ignores_linkdown));
  ip("address flush dev a\naddress flush dev b\nlink set dev a carrier on\nlink set dev b carrier "
     "on\n"
     "link add c type veth peer name d\nlink set dev d up\nlink set dev c up");
  restart_mirror();
  const uint64_t before = resyncs();

  RandomChanges changes(seed, ignores_linkdown);
  std::string history;
  for (int round = 0; round < 40; ++round) {
    std::string lines;
    for (int i = 0; i < 8; ++i) lines += changes.next() + "\n";
    history += lines + "\n";
    ip(lines, true);
    ASSERT_EQ(differences(), "") << history;
  }
  if (!ignores_linkdown) {
    EXPECT_EQ(resyncs(), before);
  }
}

}  // namespace
}  // namespace ipoib::kernel
