#include "namespace_test.hpp"

#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "base/error.hpp"

namespace ipoib::kernel {

void Recorder::on_link(const Link& link) {
  if (link.gone) {
    EXPECT_EQ(links.erase(link.ifindex), 1U);
  } else {
    EXPECT_TRUE(std::exchange(links[link.ifindex], link) != link || expects_repeats);
  }
}

void Recorder::on_address(int ifindex, const IpPrefix& address, bool added) {
  EXPECT_TRUE(added ? addresses.insert({ifindex, address}).second || expects_repeats
                    : addresses.erase({ifindex, address}) == 1);
}

void Recorder::on_route(uint32_t table, const IpPrefix& prefix, const std::optional<Route>& route) {
  ++route_reports;
  if (route) {
    EXPECT_TRUE(std::exchange(routes[{table, prefix}], *route) != *route || expects_repeats);
  } else {
    EXPECT_EQ(routes.erase({table, prefix}), 1U);
    withdrawn.push_back({table, prefix});
  }
}

void Recorder::on_membership(int ifindex, const IpAddress& group, bool joined) {
  EXPECT_TRUE(joined ? memberships.insert({ifindex, group}).second
                     : memberships.erase({ifindex, group}) == 1);
}

void NamespaceTest::SetUp() {
  if (access("/dev/net/tun", R_OK | W_OK) != 0) GTEST_SKIP() << "/dev/net/tun: " << error_text();
  FileDescriptor home(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
  if (unshare(CLONE_NEWNET) != 0) GTEST_SKIP() << "no network namespace: " << error_text();
  home_ = std::move(home);
  links_ = std::make_unique<Links>();
  ip("link set lo up");
  a_ = add_tap("a");
  b_ = add_tap("b");
  links_->add_address(a_, prefix("192.0.2.1/24"), /*protocol=*/0);
  links_->add_address(a_, prefix("2001:db8:a::1/64"), /*protocol=*/0);
  links_->add_address(b_, prefix("198.51.100.1/24"), /*protocol=*/0);
  links_->add_address(b_, prefix("2001:db8:b::1/64"), /*protocol=*/0);
  // Linux adds an IPv6 address's local route later, from a work queue.
  for (const Instant deadline = Clock::now() + 30s;
       std::ranges::count(output_of("ip -6 route show table local root 2001:db8::/32"), '\n') <
       2;) {
    ASSERT_LT(Clock::now(), deadline) << "the IPv6 addresses never became usable";
  }
  restart_mirror();
}

void NamespaceTest::TearDown() {
  if (home_) {
    EXPECT_EQ(setns(home_.get(), CLONE_NEWNET), 0);
  }
}

int NamespaceTest::add_tap(const std::string& name) {
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TAP | IFF_NO_PI;
  const int tap = taps_.emplace_back(open("/dev/net/tun", O_RDWR | O_CLOEXEC)).get();
  if (ioctl(tap, TUNSETIFF, &request) != 0) throw Error("cannot make a TAP: {}", error_text());
  const int ifindex = links_->index_of(name);
  links_->turn_off_arp(ifindex);
  links_->set_carrier(ifindex, false);
  links_->set_mtu(ifindex, 2044);
  links_->turn_off_ipv6_autoconfiguration(ifindex);
  set_sysctl("ipv4/conf/" + name + "/promote_secondaries", 1);
  links_->set_up(ifindex);
  return ifindex;
}

void NamespaceTest::ip(const std::string& lines, bool force) {
  FILE* pipe = popen(force ? "ip -force -batch - 2>/dev/null" : "ip -batch -", "w");
  ASSERT_NE(pipe, nullptr);
  std::fputs((lines + "\n").c_str(), pipe);
  EXPECT_TRUE(pclose(pipe) == 0 || force) << lines;
}

std::string NamespaceTest::output_of(const std::string& command) {
  const Handle<FILE, pclose> pipe(popen(command.c_str(), "r"));
  std::string text(1 << 16, 0);
  text.resize(std::fread(text.data(), 1, text.size(), pipe.get()));
  return text;
}

std::string NamespaceTest::sysctl(const std::string& path) {
  std::string value;
  std::ifstream("/proc/sys/net/" + path) >> value;
  return value;
}

void NamespaceTest::set_sysctl(const std::string& path, int value) {
  EXPECT_TRUE(std::ofstream("/proc/sys/net/" + path) << value << std::flush) << path;
}

void NamespaceTest::restart_mirror(int buffer_bytes) {
  seen_ = {};
  mirror_ = std::make_unique<Mirror>(seen_, buffer_bytes);
  settle();
}

// Like the control core, it calls process() only when the descriptor asks.
void NamespaceTest::settle(Mirror& mirror) {
  mirror.catch_up();
  for (const Instant deadline = Clock::now() + 30s; Clock::now() < deadline;) {
    mirror.advance(Clock::now());
    pollfd watch{.fd = mirror.fd(), .events = POLLIN};
    if (poll(&watch, 1, 5) == 1) mirror.process(Clock::now());
    if (mirror.has_caught_up() && mirror.synchronised()) return;
  }
  FAIL() << "the mirror never settled";
}

std::string NamespaceTest::route(std::string_view destination, uint32_t table) {
  static constexpr std::array types{"",         "local ", "broadcast ", "blackhole", "unreachable",
                                    "prohibit", "throw"};
  settle();
  const auto found = seen_.routes.find({table, prefix(destination)});
  if (found == seen_.routes.end()) return "none";
  const Route& best = found->second;
  std::string text = types.at(size_t(best.type));
  for (const Hop& hop : best.hops) {
    if (&hop != best.hops.data()) text += ", ";
    text += hop.ifindex == a_ ? "a" : hop.ifindex == b_ ? "b" : "other";
    if (hop.gateway) text += " via " + to_string(*hop.gateway);
    if (hop.weight != 1) text += " weight " + std::to_string(hop.weight);
  }
  return best.metric == 0 ? text : text + " metric " + std::to_string(best.metric);
}

}  // namespace ipoib::kernel
