#include <sys/syscall.h>

#include <linux/bpf.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "base/error.hpp"
#include "linux/settings/ipsec_policies.hpp"
#include "linux/settings/traffic_control.hpp"
#include "linux/settings/watcher.hpp"
#include "namespace_test.hpp"

namespace ipoib::kernel {
namespace {

// Attaches a program that passes every packet, for as long as the result is open.
FileDescriptor attach_program(int ifindex, bpf_prog_type type, uint32_t hook, int32_t verdict) {
  const std::array<bpf_insn, 2> code{
      {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = verdict}, {.code = BPF_JMP | BPF_EXIT}}};
  bpf_attr request;
  std::memset(&request, 0, sizeof request);
  request.prog_type = type;
  request.insn_cnt = code.size();
  request.insns = reinterpret_cast<uintptr_t>(code.data());
  request.license = reinterpret_cast<uintptr_t>("");
  const FileDescriptor program(int(syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request)));
  std::memset(&request, 0, sizeof request);
  request.link_create.prog_fd = program.get();
  request.link_create.target_ifindex = ifindex;
  request.link_create.attach_type = hook;
  return FileDescriptor(int(syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof request)));
}

class SettingsTest : public NamespaceTest {
 protected:
  static std::string selectors() {
    std::string text;
    for (const auto& [source, destination] : read_ipsec_policies(64).selectors) {
      text += fmt::format("{} > {}; ", source, destination);
    }
    return text;
  }

  std::string after_tc(const std::string& command) {
    EXPECT_EQ(output_of("tc " + command + " 2>&1"), "");
    const auto found = TrafficControlReader().read({{a_}, {b_}}, /*rereads_qdiscs=*/true);
    EXPECT_EQ(found.at(b_), TrafficControl{});
    return found.at(a_).ingress + " | " + found.at(a_).egress;
  }
};

TEST_F(SettingsTest, OnlyIpsecPoliciesThatBearOnTransitAreSelected) {
  const std::string esp = " tmpl src 198.51.100.1 dst 198.51.100.2 proto esp mode tunnel";
  ip("xfrm policy add src 10.1.0.0/16 dst 10.2.0.0/16 dir in" + esp);
  ip("xfrm policy add src 10.1.0.0/16 dst 10.3.0.0/16 dir out");
  ip("xfrm policy add src 0.0.0.0/0 dst 0.0.0.0/0 dir out if_id 7" + esp);
  ip("xfrm policy add src 0.0.0.0/0 dst 0.0.0.0/0 dir fwd mark 7" + esp);
  EXPECT_EQ(selectors(), "");
  ip("xfrm policy add src 10.1.0.0/16 dst 10.4.0.9/32 proto tcp dport 80 dir out" + esp);
  ip("xfrm policy add src 2001:db8::/32 dst ::/0 dir fwd action block");
  EXPECT_EQ(selectors(), "10.1.0.0/16 > 10.4.0.9/32; 2001:db8::/32 > ::/0; ");

  ip("xfrm policy setdefault in block");
  EXPECT_FALSE(read_ipsec_policies(64).blocks_by_default);
  ip("xfrm policy setdefault fwd block");
  EXPECT_TRUE(read_ipsec_policies(64).blocks_by_default);
}

TEST_F(SettingsTest, ManyIpsecPoliciesAreCoveredByFewSelectors) {
  const auto peer = [](uint32_t i) { return address("10.0.0.0").plus(i * 7); };
  std::string lines;
  for (uint32_t i = 0; i < 300; ++i) {
    lines += fmt::format("xfrm policy add src 192.0.2.0/24 dst {} dir out action block\n", peer(i));
  }
  ip(lines);
  const IpsecPolicies policies = read_ipsec_policies(64);
  EXPECT_TRUE(policies.is_coarsened);
  EXPECT_LE(policies.selectors.size(), 64U);
  const auto covers = [&](const IpAddress& destination) {
    return std::ranges::any_of(policies.selectors, [&](const IpsecSelector& selector) {
      return selector.source == prefix("192.0.2.0/24") &&
             selector.destination.contains(destination);
    });
  };
  for (uint32_t i = 0; i < 300; ++i) EXPECT_TRUE(covers(peer(i)));
  EXPECT_FALSE(covers(address("10.1.0.0")));
}

TEST_F(SettingsTest, QdiscsAndFiltersAreToldByDirection) {
  const std::string filter = " u32 match u32 0 0 classid 1:1";
  EXPECT_EQ(after_tc("qdisc add dev a ingress"), " | ");
  EXPECT_EQ(after_tc("filter add dev a ingress" + filter), "a u32 filter | ");
  EXPECT_EQ(after_tc("qdisc delete dev a ingress"), " | ");
  EXPECT_EQ(after_tc("qdisc add dev a clsact"), " | ");
  EXPECT_EQ(after_tc("filter add dev a egress" + filter), " | a u32 filter");
  EXPECT_EQ(after_tc("qdisc delete dev a clsact"), " | ");
  EXPECT_EQ(after_tc("qdisc add dev a root handle 1: htb"), " | qdisc htb 1:");
  EXPECT_EQ(after_tc("qdisc delete dev a root"), " | ");
}

TEST_F(SettingsTest, ProgramsAreFoundWithoutNews) {
  constexpr uint32_t tcx_ingress = 46;
  constexpr uint32_t tcx_egress = 47;
  TrafficControlReader reader;
  const auto found = [&](int ifindex, bool has_ours = false) {
    const TrafficControl control = reader.read({{ifindex, has_ours}}, false).at(ifindex);
    return control.ingress + " | " + control.egress;
  };
  const FileDescriptor xdp = attach_program(a_, BPF_PROG_TYPE_XDP, BPF_XDP, XDP_PASS);
  if (!xdp) GTEST_SKIP() << "no BPF program may be attached";
  EXPECT_EQ(found(a_), "an XDP program | ");
  EXPECT_EQ(found(a_, true), " | ");
  const FileDescriptor out = attach_program(b_, BPF_PROG_TYPE_SCHED_CLS, tcx_egress, 0);
  if (!out) GTEST_SKIP() << "tcx needs Linux 6.6";
  EXPECT_EQ(found(b_), " | a tcx program");
  const FileDescriptor in = attach_program(b_, BPF_PROG_TYPE_SCHED_CLS, tcx_ingress, 0);
  EXPECT_EQ(found(b_), "a tcx program | a tcx program");
}

TEST_F(SettingsTest, WatcherReadsAgainAfterNewsAndAfterAFailure) {
  std::atomic<bool> fails{true};
  Watcher<size_t> watcher("test", ipsec_news(), std::nullopt, [&](bool) {
    if (fails) throw Error("no");
    return read_ipsec_policies(64).selectors.size();
  });
  const auto next_is = [&](const Reading<size_t>& wanted) {
    for (const Instant deadline = Clock::now() + 30s; Clock::now() < deadline;) {
      if (watcher.take() == wanted) return true;
      std::this_thread::sleep_for(1ms);
    }
    return false;
  };
  EXPECT_TRUE(next_is({.failure = "no"}));
  fails = false;
  EXPECT_TRUE(next_is({0}));
  ip("xfrm policy add src 10.1.0.0/16 dst 10.3.0.0/16 dir out action block");
  EXPECT_TRUE(next_is({1}));
  watcher.replace([](bool) { return 7; });
  EXPECT_TRUE(next_is({7}));
}

}  // namespace
}  // namespace ipoib::kernel
