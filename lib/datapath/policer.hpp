#pragma once

#include <vector>

#include "base/token_bucket.hpp"
#include "datapath/shared_rate.hpp"
#include "datapath/tables.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {

// Control-plane policing on one worker: it sheds floods of punted packets and of packets for the
// host, so that ARP, ND, VRRP and routing protocols still arrive.
class Policer {
 public:
  explicit Policer(const Tables& tables);

  // The control core is about to send this ARP or ND message, so an answer may be due.
  static void expect_answer(const Tables& tables, InterfaceId interface, EtherType type,
                            Bytes message) noexcept;

  void set_enabled(bool enabled) noexcept { enabled_ = enabled; }
  bool is_enabled() const noexcept { return enabled_; }

  // `is_crowded`: the interface's quota of the punt ring has room only for answers to our requests.
  bool admits_neighbour_message(const rte_mbuf* packet, LinkType link, bool is_crowded) noexcept;
  // IGMP or MLD, for the control core.
  bool admits_report(const rte_mbuf* packet) noexcept;
  // Also sets kind_vital on VRRP, routing protocols, IGMP and MLD.
  bool admits_to_host(rte_mbuf* packet) noexcept;
  void note_from_host(const rte_mbuf* packet) const noexcept;
  // After each turn: whether some link had more packets than the worker took.
  void set_behind(bool behind) noexcept {
    is_behind_ = behind;
    if (!behind) delivered_while_behind_ = 0;
  }

 private:
  // Each has an allowance of its own, so that a flood of one kind leaves the others theirs.
  enum class PoliceClass : uint8_t {
    answer,
    neighbour,
    stranger,
    report,
    vrrp,
    routing,
    bgp,
    membership,
    count
  };

  static std::optional<PoliceClass> vital_class(Bytes packet, const Transport& transport) noexcept;
  bool take(PoliceClass kind, InterfaceId interface, uint32_t sender) noexcept;
  bool has_time_for_one_more(InterfaceId interface) noexcept;
  Instant now() const noexcept { return tables_.now.load(std::memory_order_relaxed); }

  const Tables& tables_;
  bool enabled_ = true;
  bool is_behind_ = false;
  unsigned delivered_while_behind_ = 0;
  Instant flooded_until_{};
  SharedRate floor_;
  std::vector<SharedRate> classes_;
  std::vector<TokenBucket> senders_;  // by hash
};

}  // namespace ipoib
