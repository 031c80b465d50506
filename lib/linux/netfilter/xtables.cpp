#include "linux/netfilter/xtables.hpp"

#include <netinet/in.h>

#include <linux/netfilter/xt_CT.h>
#include <linux/netfilter/xt_connmark.h>
#include <linux/netfilter/xt_conntrack.h>
#include <linux/netfilter/xt_tcpudp.h>

#include <algorithm>
#include <optional>
#include <utility>

namespace ipoib::netfilter {
namespace {

// Extensions whose arguments do not matter.
struct SameMeaning {
  std::vector<std::string_view> names;
  Expressions meaning;
};

const std::vector<SameMeaning>& plain_matches() {
  using enum Match::Kind;
  static const std::vector<SameMeaning> all{
      {{"comment"}, {}},
      {{"addrtype", "devgroup", "iprange", "mark", "multiport", "owner", "physdev", "pkttype",
        "policy", "realm", "rpfilter"},
       {Match{per_flow}}},
      {{"connmark"}, {Load{Load::Source::ct_mark}, Match{per_flow}}},
      {{"helper"}, {Load{Load::Source::ct_other}, Match{per_flow}}},
      {{"dst", "frag", "hbh", "rt"}, {Match{never}}},
      {{"length"}, {Match{per_packet, reason::length}}},
      {{"dscp", "ecn", "tos"}, {Match{per_packet, reason::dscp}}},
      {{"hl", "ttl"}, {Match{per_packet, reason::ttl}}},
      {{"bpf", "string", "u32"}, {Match{per_packet, reason::payload}}},
      {{"mac"}, {Match{per_packet, reason::link_header}}},
      {{"tcpmss"}, {Match{per_packet, reason::tcp_option}}},
      {{"time"}, {Match{per_packet, reason::time}}},
      {{"connbytes"}, {Match{per_packet, reason::ct_counters}}},
      {{"set"}, {Match{per_packet, "tests an ipset, which changes without notice"}}},
      {{"connlimit", "hashlimit", "limit", "recent"}, {Match{stateful, reason::limit}}},
      {{"quota"}, {Match{stateful, reason::quota}}},
      {{"cpu", "statistic"}, {Match{stateful, reason::random}}}};
  return all;
}

const std::vector<SameMeaning>& plain_targets() {
  using enum Action::Kind;
  static const std::vector<SameMeaning> all{
      // A lease carries no SYN, and no unfinished checksum.
      {{"CHECKSUM", "TCPMSS"}, {}},
      {{"REJECT"}, {Verdict{Verdict::Code::drop}}},
      {{"DNAT", "MASQUERADE", "NETMAP", "REDIRECT", "SNAT"}, {Assign{Assign::Target::translation}}},
      {{"MARK"}, {Assign{Assign::Target::mark}}},
      {{"NOTRACK"}, {Assign{Assign::Target::tracking}}},
      {{"AUDIT", "LOG", "NFLOG", "TRACE"}, {Action{continues, reason::logs}}},
      {{"DSCP", "ECN", "HL", "TCPOPTSTRIP", "TOS", "TTL"},
       {Action{continues, reason::changes_header}}},
      {{"CLASSIFY"}, {Action{continues, reason::priority}}},
      {{"SET"}, {Action{continues, reason::updates_set}}},
      {{"NFQUEUE"}, {Action{opaque, reason::queues}}},
      {{"TEE"}, {Action{opaque, reason::copies}}},
      {{"TPROXY"}, {Action{opaque, reason::socket}}}};
  return all;
}

std::optional<Expressions> meaning_of(std::string_view name,
                                      const std::vector<SameMeaning>& table) {
  for (const SameMeaning& each : table) {
    if (std::ranges::find(each.names, name) != each.names.end()) return each.meaning;
  }
  return std::nullopt;
}

// Whether any of these bits is set.
void add_bits_test(Expressions& steps, Load::Source source, uint32_t bits, bool is_inverted) {
  add_masked_test(steps, {source}, value_of(bits), value_of(uint32_t{0}), !is_inverted);
}

// xt_tcp and xt_udp have the same names and flags for these.
Expressions port_tests(const auto& info) {
  Expressions steps;
  const auto add = [&](uint32_t offset, const uint16_t* ports, uint8_t inversion) {
    steps.emplace_back(Load{Load::Source::transport_header, 0, 2, offset});
    steps.emplace_back(Compare{0, value_of(Be16(ports[0])), value_of(Be16(ports[1])),
                               (info.invflags & inversion) != 0});
  };
  add(0, info.spts, XT_TCP_INV_SRCPT);
  add(2, info.dpts, XT_TCP_INV_DSTPT);
  return steps;
}

Expressions tcp_match(const xt_tcp& info) {
  constexpr uint32_t flags_offset = 13;
  Expressions steps = port_tests(info);
  add_masked_test(steps, {Load::Source::transport_header, 0, 1, flags_offset}, {info.flg_mask},
                  {info.flg_cmp}, (info.invflags & XT_TCP_INV_FLAGS) != 0);
  if (info.option != 0) steps.emplace_back(Match{Match::Kind::per_packet, reason::tcp_option});
  return steps;
}

// Revision 3 only adds to the end of revision 2.
Expressions conntrack_match(const xt_conntrack_mtinfo2& info) {
  constexpr unsigned decided = XT_CONNTRACK_STATE | XT_CONNTRACK_STATE_ALIAS | XT_CONNTRACK_STATUS;
  const auto has = [&](unsigned flag) { return (info.match_flags & flag) != 0; };
  const auto inverts = [&](unsigned flag) { return (info.invert_flags & flag) != 0; };
  Expressions steps;
  if (has(XT_CONNTRACK_STATE)) {
    add_bits_test(steps, Load::Source::xt_state, info.state_mask, inverts(XT_CONNTRACK_STATE));
  }
  if (has(XT_CONNTRACK_STATUS)) {
    add_bits_test(steps, Load::Source::ct_status, info.status_mask, inverts(XT_CONNTRACK_STATUS));
  }
  if (has(XT_CONNTRACK_EXPIRES)) {
    steps.emplace_back(Match{Match::Kind::per_packet, reason::ct_counters});
  }
  if (has(~decided)) steps.emplace_back(Load{Load::Source::ct_other});
  return steps;
}

Expressions state_match(uint32_t states) {
  Expressions steps;
  add_bits_test(steps, Load::Source::ct_state, states, /*is_inverted=*/false);
  return steps;
}

// Bits outside `ctmask` are flipped, and so would differ from one packet to the next.
std::optional<Expressions> connmark_target(const auto& info) {
  if (info.mode == XT_CONNMARK_RESTORE) {
    return Expressions{Load{Load::Source::ct_mark}, Assign{Assign::Target::mark}};
  }
  const uint32_t written = info.mode == XT_CONNMARK_SET ? info.ctmark : info.nfmask;
  if ((written & ~info.ctmask) != 0) return std::nullopt;
  return Expressions{Assign{Assign::Target::ct_mark}};
}

Expressions ct_target(const xt_ct_target_info_v1& info) {
  if ((info.flags & XT_CT_NOTRACK) != 0) return {Assign{Assign::Target::tracking}};
  Expressions steps;
  if ((info.flags & XT_CT_ZONE_MARK) != 0) {
    steps.emplace_back(Load{Load::Source::per_flow});
  } else {
    steps.emplace_back(Immediate{0, value_of(info.zone)});
  }
  steps.emplace_back(Assign{Assign::Target::zone, 0, 2});
  if (info.helper[0] != 0) steps.emplace_back(Assign{Assign::Target::helper});
  if (info.timeout[0] != 0) steps.emplace_back(Action{Action::Kind::continues, reason::ct_timeout});
  if (info.ct_events != 0) {
    steps.emplace_back(Action{Action::Kind::continues, "chooses a connection's events"});
  }
  return steps;
}

template <typename Info>
std::optional<Expressions> with_info(const Extension& extension, uint32_t first_revision,
                                     uint32_t last_revision, const auto& parse) {
  const auto info = read_at<Info>(extension.info);
  if (!info || extension.revision < first_revision || extension.revision > last_revision) {
    return std::nullopt;
  }
  return parse(*info);
}

std::optional<Expressions> known_match(const Extension& match) {
  if (match.name == "tcp") return with_info<xt_tcp>(match, 0, 0, tcp_match);
  if (match.name == "udp") return with_info<xt_udp>(match, 0, 0, port_tests<xt_udp>);
  if (match.name == "state") return with_info<uint32_t>(match, 0, 0, state_match);
  if (match.name == "conntrack") {
    return with_info<xt_conntrack_mtinfo2>(match, 2, 3, conntrack_match);
  }
  return meaning_of(match.name, plain_matches());
}

std::optional<Expressions> known_target(const Extension& target) {
  if (target.name == "CT") return with_info<xt_ct_target_info_v1>(target, 1, 2, ct_target);
  if (target.name != "CONNMARK") return meaning_of(target.name, plain_targets());
  if (target.revision == 1) {
    return with_info<xt_connmark_tginfo1>(target, 1, 1, connmark_target<xt_connmark_tginfo1>);
  }
  return with_info<xt_connmark_tginfo2>(target, 2, 2, [](const xt_connmark_tginfo2& info) {
    return info.shift_bits == 0 ? connmark_target(info) : std::nullopt;
  });
}

}  // namespace

Expressions parse_xt_match(const Extension& match) {
  return known_match(match).value_or(Expressions{unrecognised(match.name)});
}

Expressions parse_xt_target(const Extension& target) {
  return known_target(target).value_or(Expressions{unrecognised(target.name)});
}

void add_masked_test(Expressions& steps, const Load& field, Value mask, Value value,
                     bool is_inverted) {
  Value no_flip(mask.size());
  steps.emplace_back(field);
  steps.emplace_back(Bitwise{field.to, field.to, std::move(mask), std::move(no_flip)});
  steps.emplace_back(Compare{field.to, value, std::move(value), is_inverted});
}

}  // namespace ipoib::netfilter
