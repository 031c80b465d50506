#pragma once

#include <optional>
#include <set>
#include <string>

#include "linux/netfilter/leased_packet.hpp"
#include "linux/netfilter/ruleset.hpp"

namespace ipoib::netfilter {

enum class Answer : uint8_t { no, maybe, yes };

// What one rule may do to a class of packets.
struct RuleEffect {
  // Why it keeps flows with Linux, and which.
  struct Objection {
    std::string reason;
    Selector selector;
    // It may accept a packet, or change its addresses, in a way that is not followed here.
    bool is_opaque = false;
  };

  // Whether packets get to its end, and so to one of the verdicts.
  Answer matches = Answer::yes;
  std::set<Verdict> verdicts;
  Selector selector;  // of those that do
  std::optional<Objection> objection;
  bool may_depend_on_state = false;  // a test of conntrack's state was left undecided
  bool reads_ct_mark = false;
  bool sets_mark = false;
};

// `has_read_ct_mark`: an earlier rule may have, for the same packet.
RuleEffect evaluate(const Rule& rule, const Table& table, const LeasedPacket& packet,
                    bool has_read_ct_mark);

// Narrows `selector` to what `other` selects too. False if nothing is left.
bool intersect(Selector& selector, const Selector& other);

}  // namespace ipoib::netfilter
