#include "bench/cost/firewall.hpp"

#include <sched.h>

#include <cstdio>
#include <fstream>
#include <string>

#include "base/error.hpp"
#include "base/system_files.hpp"

namespace ipoib::bench::cost {
namespace {

constexpr const char* masquerading_ruleset = R"(
table ip bench {
  chain forward {
    type filter hook forward priority filter; policy drop;
    ct state established,related accept
    iifname "fabric0" accept
  }
  chain outward {
    type nat hook postrouting priority srcnat;
    oifname "uplink0" masquerade
  }
}
)";

constexpr const char* stateless_ruleset = R"(
flush ruleset
table ip bench {
  chain forward {
    type filter hook forward priority filter; policy drop;
    ip saddr 10.0.0.0/8 accept
    ip daddr 10.0.0.0/8 accept
  }
}
)";

void load_ruleset(const char* text) {
  FILE* const nft = popen("PATH=$PATH:/usr/sbin nft -f -", "w");
  if (nft != nullptr) std::fputs(text, nft);
  if (nft == nullptr || pclose(nft) != 0) throw Error("cannot load a ruleset: install nftables");
}

void set_net_sysctl(const std::string& name, const char* value) {
  std::ofstream("/proc/sys/net/" + name) << value;
}

}  // namespace

bool enter_firewalled_namespace(uint32_t flows) {
  if (unshare(CLONE_NEWNET) != 0) {
    throw Error("cannot make a network namespace ({}): run --nat as root", error_text());
  }
  load_ruleset(masquerading_ruleset);
  set_net_sysctl("ipv4/ip_forward", "1");
  // The host's own packets would be taken for samples.
  set_net_sysctl("ipv6/conf/default/disable_ipv6", "1");
  // One direction flows at a time, and is to be renewed as often as a stream that has replies.
  set_net_sysctl("netfilter/nf_conntrack_udp_timeout", "120");
  if (number_in("/proc/sys/net/netfilter/nf_conntrack_max").value_or(0) > flows) return true;
  load_ruleset(stateless_ruleset);
  return false;
}

}  // namespace ipoib::bench::cost
