#pragma once

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "linux/links.hpp"
#include "linux/mirror.hpp"

namespace ipoib::kernel {

inline IpPrefix prefix(std::string_view text) { return IpPrefix::parse(text).value(); }
inline IpAddress address(std::string_view text) { return IpAddress::parse(text).value(); }

// Keeps what a Mirror reports, and fails the test if a report changes nothing.
struct Recorder : Listener {
  void on_link(const Link& link) override;
  void on_address(int ifindex, const IpPrefix& address, bool added) override;
  void on_route(uint32_t table, const IpPrefix& prefix, const std::optional<Route>& route) override;
  void on_membership(int ifindex, const IpAddress& group, bool joined) override;
  void on_router(int ifindex, const IpAddress& gateway, bool used) override {
    used ? void(routers.emplace(ifindex, gateway)) : void(routers.erase({ifindex, gateway}));
  }
  void on_rules(const std::vector<ListedRule>& listed) override { rules = listed; }

  std::map<int, Link> links;
  std::set<std::pair<int, IpPrefix>> addresses;
  std::map<RouteKey, Route> routes;
  std::set<Membership> memberships;
  std::set<std::pair<int, IpAddress>> routers;
  std::vector<ListedRule> rules;
  std::vector<RouteKey> withdrawn;
  size_t route_reports = 0;
  bool expects_repeats = false;
};

// Each test gets a network namespace of its own, with two prepared TAPs that have no carrier:
//   a: 192.0.2.1/24, 2001:db8:a::1/64      b: 198.51.100.1/24, 2001:db8:b::1/64
class NamespaceTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  int add_tap(const std::string& name);
  // Runs lines of ip(8), all of which must succeed unless forced.
  static void ip(const std::string& lines, bool force = false);
  static std::string output_of(const std::string& command);
  static std::string sysctl(const std::string& path);
  static void set_sysctl(const std::string& path, int value);

  // Starts afresh, with a new Mirror.
  void restart_mirror(int buffer_bytes = 1 << 20);
  static void settle(Mirror& mirror);
  void settle() { settle(*mirror_); }
  // Settles, then gives the route as "a via 192.0.2.2 weight 2, b metric 5", "blackhole" or "none".
  std::string route(std::string_view destination, uint32_t table = main_table);

  FileDescriptor home_;
  std::vector<FileDescriptor> taps_;
  int a_ = 0;
  int b_ = 0;
  std::unique_ptr<Links> links_;
  Recorder seen_;
  std::unique_ptr<Mirror> mirror_;
};

}  // namespace ipoib::kernel
