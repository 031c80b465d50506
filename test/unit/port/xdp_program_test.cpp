#include "xdp/xdp_program.hpp"

#include <bpf/bpf.h>
#include <gtest/gtest.h>
#include <linux/capability.h>
#include <sys/syscall.h>

#include <map>
#include <random>
#include <thread>

#include "base/error.hpp"
#include "frames.hpp"

namespace ipoib {
namespace {

// The program alone, on frames that the kernel makes up for it. It has no socket, so it counts and
// drops what it would have diverted.
class Diverting : public testing::Test {
 protected:
  void SetUp() override {
    try {
      program.emplace();
    } catch (const Error& error) {
      if (std::string_view(error.what()).find(error_text(EPERM)) == std::string_view::npos) throw;
      GTEST_SKIP() << error.what();
    }
    program->set_mac(shared_mac);
    program->set_enabled(true);
  }

  void route(std::string_view prefix, bool diverted) {
    program->set_route(IpPrefix::parse(prefix).value(), diverted);
  }
  void route_all() {
    route("0.0.0.0/0", true);
    route("::/0", true);
  }

  bool diverts(const ByteVector& frame) {
    bpf_test_run_opts run{.sz = sizeof run, .data_in = frame.data()};
    run.data_size_in = frame.size();
    EXPECT_EQ(bpf_prog_test_run_opts(program->fd(), &run), 0) << error_text();
    return run.retval != XDP_PASS;
  }
  bool diverts(std::string_view destination) { return diverts(frame_for(destination)); }

  std::optional<XdpProgram> program;
};

TEST_F(Diverting, NothingWithoutARouteOrUntilEnabled) {
  EXPECT_FALSE(diverts("192.0.2.2") || diverts("2001:db8::2"));
  route_all();
  EXPECT_TRUE(diverts("192.0.2.2") && diverts("2001:db8::2"));
  EXPECT_EQ(program->losses().no_socket, 2U);
  program->set_enabled(false);
  EXPECT_FALSE(diverts("192.0.2.2") || diverts("2001:db8::2"));
}

TEST_F(Diverting, WhatAnAfXdpFrameCannotHoldIsCounted) {
  route_all();
  EXPECT_TRUE(diverts(frame_for("192.0.2.2", 3826)));
  EXPECT_EQ(program->losses().too_long, 0U);
  EXPECT_TRUE(diverts(frame_for("192.0.2.2", 3827)));
  EXPECT_EQ(program->losses().too_long, 1U);
  EXPECT_FALSE(diverts(frame_for("fe80::1", 3827)));
}

TEST_F(Diverting, LoadsWithoutCapPerfmonOrCapSysAdmin) {
  // Capabilities are a thread's own.
  std::jthread([] {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> sets{};
    ASSERT_EQ(syscall(SYS_capget, &header, sets.data()), 0);
    for (const int dropped : {CAP_PERFMON, CAP_SYS_ADMIN}) {
      sets.at(CAP_TO_INDEX(dropped)).effective &= ~CAP_TO_MASK(dropped);
    }
    ASSERT_EQ(syscall(SYS_capset, &header, sets.data()), 0);
    EXPECT_NO_THROW(XdpProgram());
  }).join();
}

TEST_F(Diverting, TheLongestPrefixDecides) {
  route("192.0.2.0/24", true);
  route("192.0.2.128/25", false);
  route("192.0.2.200/32", true);
  EXPECT_TRUE(diverts("192.0.2.127") && diverts("192.0.2.200"));
  EXPECT_FALSE(diverts("192.0.2.128") || diverts("192.0.3.1"));
  program->erase_route(IpPrefix::parse("192.0.2.128/25").value());
  program->erase_route(IpPrefix::parse("203.0.113.0/24").value());
  EXPECT_TRUE(diverts("192.0.2.128"));
  route("192.0.2.0/24", false);
  EXPECT_FALSE(diverts("192.0.2.128"));
}

TEST_F(Diverting, EachIpVersionHasItsOwnDefaultRoute) {
  route("::/0", true);
  EXPECT_TRUE(diverts("2001:db8::2"));
  EXPECT_FALSE(diverts("192.0.2.2"));
}

TEST_F(Diverting, ADefaultRouteLeavesWhatIsNeverRouted) {
  route_all();
  for (const char* address : {"0.0.0.0", "127.0.0.1", "169.254.0.9", "224.0.0.5", "239.1.1.1",
                              "255.255.255.255", "fe80::1", "febf::1", "ff02::1"}) {
    EXPECT_FALSE(diverts(address)) << address;
  }
}

TEST_F(Diverting, OnlyUntaggedIpForTheNicsMac) {
  route_all();
  for (size_t i = 0; i < sizeof shared_mac; ++i) {
    ByteVector frame = frame_for("192.0.2.2");
    frame[i] ^= 1;
    EXPECT_FALSE(diverts(frame)) << "byte " << i;
  }
  for (const uint16_t type : {0x0806, 0x8100, 0x88a8}) {
    ByteVector frame = frame_for("192.0.2.2");
    store(&frame[offsetof(EthernetHeader, ether_type)], Be16(type));
    EXPECT_FALSE(diverts(frame)) << type;
  }
  for (const char* address : {"192.0.2.2", "2001:db8::2"}) {
    ByteVector frame = frame_for(address);
    frame.resize(sizeof(EthernetHeader) + sizeof(Ipv4Header) - 1);
    EXPECT_FALSE(diverts(frame)) << address;
  }
}

TEST_F(Diverting, NeighbourDiscoveryStaysWhateverItsDestination) {
  route_all();
  ByteVector frame = frame_for("2001:db8::2");
  frame[sizeof(EthernetHeader) + offsetof(Ipv6Header, next_header)] = ip_protocol::icmpv6;
  for (int type = 128; type < 140; ++type) {
    frame[sizeof(EthernetHeader) + sizeof(Ipv6Header)] = type;
    frame[sizeof(EthernetHeader) + offsetof(Ipv6Header, hop_limit)] = 255;
    EXPECT_EQ(diverts(frame), type < 133 || type > 137) << type;
    frame[sizeof(EthernetHeader) + offsetof(Ipv6Header, hop_limit)] = 254;
    EXPECT_TRUE(diverts(frame)) << "from off the link, it must meet the rules";
  }
}

TEST_F(Diverting, AHundredThousandRoutesAgreeWithAPlainSearch) {
  std::mt19937 random(1);
  const std::array starts{IpAddress::parse("10.0.0.0").value(), IpAddress::parse("fd00::").value()};
  const auto any_address = [&] { return starts.at(random() % 2).plus(random() % (1 << 24)); };
  std::map<IpPrefix, bool> routes;
  while (routes.size() < 100'000) {
    const IpAddress address = any_address();
    const IpPrefix prefix =
        IpPrefix{address, uint8_t(address.bit_count() - random() % 13)}.network();
    program->set_route(prefix, routes[prefix] = random() % 2 == 0);
  }
  for (int i = 0; i < 5000; ++i) {
    const IpAddress address = any_address();
    bool expected = false;
    for (uint8_t length = 0; length <= address.bit_count(); ++length) {
      const auto found = routes.find(IpPrefix{address, length}.network());
      if (found != routes.end()) expected = found->second;
    }
    ASSERT_EQ(diverts(to_string(address)), expected) << to_string(address);
  }
}

}  // namespace
}  // namespace ipoib
