#include <linux/capability.h>
#include <sys/syscall.h>

#include <array>
#include <cstdio>
#include <optional>
#include <thread>

#include "linux/netfilter/judge.hpp"
#include "unit/netfilter/ruleset_test.hpp"

namespace ipoib::netfilter {
namespace {

class Watching : public RulesetTest {
 protected:
  void start() {
    watcher_.emplace(loop_, scope_, [this](const Judgement&) { ++changes_; });
  }
  const FamilyJudgement& ipv4() const { return watcher_->judgement().of(Family::ipv4); }
  bool comes_to_bear(bool bears) {
    return comes_true([&] { return ipv4().bearing.has_value() == bears; });
  }
  // The table lasts as long as the result.
  static Handle<FILE, pclose> owned_table(const char* name) {
    Handle<FILE, pclose> pipe(popen("PATH=$PATH:/usr/sbin nft -i >/dev/null", "we"));
    fmt::print(pipe.get(),
               "add table ip {} {{ flags owner; chain c {{ type filter hook forward priority 0; "
               "policy drop; }}; }}\n",
               name);
    std::fflush(pipe.get());
    return pipe;
  }

  std::optional<RulesetWatcher> watcher_;
  int changes_ = 0;
};

TEST_F(Watching, ANewElementIsAChangeThoughTheJudgementStays) {
  nft(forward("ip saddr @s drop", "set s { type ipv4_addr; }"));
  start();
  const Judgement first = watcher_->judgement();
  EXPECT_TRUE(ipv4().bearing);
  loop_.run_once(500ms);
  EXPECT_EQ(changes_, 0);
  nft("add element inet t s { 10.0.0.1 }");
  EXPECT_TRUE(comes_true([&] { return changes_ > 0; }));
  EXPECT_TRUE(watcher_->judgement() == first);
}

TEST_F(Watching, ATableGoesWithItsOwnerAndOursNeverCounts) {
  start();
  const auto ours = owned_table("ours-1");
  auto theirs = owned_table("theirs");
  ASSERT_TRUE(comes_true([&] { return run("nft list tables | wc -l") == "2\n"; }));
  EXPECT_TRUE(comes_to_bear(true));
  theirs.reset();
  EXPECT_TRUE(comes_to_bear(false));
}

TEST_F(Watching, ANewInterfaceBringsItsChains) {
  run("ip link add other type veth peer name fabric0");
  nft(chain("ingress device other priority 0", "drop"));
  start();
  EXPECT_FALSE(ipv4().bearing);
  watcher_->set_scope({{"other"}, "ours"});
  EXPECT_TRUE(comes_to_bear(true));
}

TEST_F(Watching, TranslationsOutlastTheirRuleWhileConntrackIsOn) {
  nft(masquerade + chain("input priority 0", "ct state invalid drop"));
  start();
  nft("flush chain ip n c");
  ASSERT_TRUE(comes_true([&] { return changes_ > 0; }));
  EXPECT_TRUE(ipv4().bearing && ipv4().uses_conntrack);
  nft("delete table inet t");
  EXPECT_TRUE(comes_to_bear(false));
}

TEST_F(Watching, ARulesetThatCannotBeReadKeepsAllWithLinux) {
  FamilyJudgement judgement;
  std::thread([&] {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, 2> none{};
    ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
    judgement = judge_host(scope_).of(Family::ipv4);
  }).join();
  EXPECT_TRUE(judgement.bearing);
  EXPECT_EQ(leases(judgement), "---");
}

TEST_F(Watching, AReadingThatWasOvertakenEndsNoDetour) {
  nft(masquerade);
  const Judgement judgement = judge({.is_consistent = false}, scope_, judge_host(scope_));
  EXPECT_TRUE(judgement.of(Family::ipv4).bearing);
  EXPECT_EQ(leases(judgement.of(Family::ipv4)), "---");
  EXPECT_FALSE(judgement.of(Family::ipv6).bearing);
}

}  // namespace
}  // namespace ipoib::netfilter
