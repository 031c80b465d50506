#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/token_bucket.hpp"
#include "protocol/fabric/refusal.hpp"
#include "protocol/fabric/sa_client.hpp"

namespace ipoib::fabric {

enum class Purpose : uint8_t { data, solicitation };
enum class Membership : uint8_t { full, non_member };

enum class Readiness : uint8_t {
  ready,      // find() has the record
  pending,    // the listener will hear group_joined or group_absent
  absent,     // nobody listens, as of the last second
  throttled,  // too many new groups: drop the packet
};

enum class GroupRole : uint8_t { broadcast, listener, router, sender, solicitor, none };
enum class GroupState : uint8_t { waiting, joining, joined, rejoining, failed, absent, leaving };
std::string_view to_string(GroupRole role);
std::string_view to_string(GroupState state);

struct GroupInfo {
  Gid mgid;
  GroupRole role{};
  GroupState state{};
  std::optional<McMemberRecord> record;
  std::string last_failure;  // empty once joined
};

// What outlives a restart.
struct SavedGroups {
  struct Joined {
    McMemberRecord record;
    uint8_t own_bits = 0;  // of JoinState, to delete on leaving
    std::optional<Membership> listens;
    std::optional<Purpose> sends;
  };

  std::vector<Joined> joined;
  std::vector<Gid> created;  // to send
};

// The multicast groups of one interface, keyed by MGID.
//
// The SA keeps one JoinState for each port and group, and a kernel IPoIB interface may share ours.
// The kernel uses bits 1 (full) and 8 (send-only full), so we never delete those. Bits 2 and 4 are
// ours alone, and we delete them on leaving.
//
// - To listen, we join with 1 and 2. If the kernel deletes bit 1, bit 2 keeps the packets coming
//   while the group has another full member. Bit 1 outlives unlisten(), and holds the group's MLID
//   until the port goes down or the SM restarts.
// - To send, we join with 4, which holds no MLID and can be left. Only data for an absent group
//   creates it, with 8, and for at most `creation_limit` MGIDs, as those too stay. Past that limit,
//   or if the SA lacks state 8, the group is reported absent. Nobody listens, so nothing is lost.
//
// Nothing announces a lost membership. Trap 67 covers a group that the kernel's leave destroyed.
// Every 3 s we ask whether our broadcast membership is as we left it, and rejoin everything if not.
// As both can miss a quick bounce, we also rejoin groups in turn: two a second of the all-hosts and
// solicited-node groups (so 16 within 10 s), and one in 2 s of the rest, however many there are.
class Groups : Pinned {
 public:
  static constexpr size_t creation_limit = 64;
  static constexpr size_t capacity = 16384;          // past this, senders are throttled
  static constexpr uint32_t joins_per_second = 200;  // to send, for each purpose
  static constexpr Duration idle_interval = 30s;
  static constexpr Duration inheritance_grace = 5s;

  // It may call back into Groups, but not destroy it.
  class Listener {
   public:
    // The first record, or a change of it or of `receives`, which says to attach a QP. The MLID may
    // have changed, and for the broadcast group also the Q_Key, MTU, SL and rate.
    virtual void group_joined(const Gid& mgid, const McMemberRecord& record, bool receives,
                              Instant now) = 0;
    // Stop using the record. For the broadcast group, only stop() causes this.
    virtual void group_left(const Gid& mgid, Instant now) = 0;
    // A send that was pending has nowhere to go.
    virtual void group_absent(const Gid& mgid, Instant now) = 0;
    // For the log: once for each cause, then after five minutes, and twice as long each time.
    // `failures` counts those in a row.
    virtual void join_failed(const Gid& mgid, std::string_view cause, uint32_t failures) = 0;
    // Whether a packet went to this send-only group since the last time of asking.
    virtual bool group_was_used(const Gid& mgid) = 0;
    // The SA had dropped our broadcast membership, and everything is being rejoined.
    virtual void memberships_lost(Instant /*now*/) {}

   protected:
    ~Listener() = default;
  };

  Groups(SaClient& sa, Pkey pkey, Listener& listener, uint64_t seed, uint8_t scope = 2);

  // For telling why a join is refused.
  void set_port_ability(PortAbility ability) { port_ability_ = ability; }
  // The partition is usable. The broadcast group is joined first, and never created.
  void start(Instant now);
  // It is not, or we exit. Every record is withdrawn; what listen() asked for is remembered.
  void stop(Instant now);
  // After a port event or a change of SM: rejoins everything, while the old records stay in use.
  void refresh(Instant now);

  // Counted, as several IP groups may share an MGID. Only a full member creates the group.
  void listen(const Gid& mgid, Instant now, Membership membership = Membership::full);
  void unlisten(const Gid& mgid, Instant now, Membership membership = Membership::full);
  // Never calls the listener. Call it for every solicitation, even with a record in hand: that is
  // what checks the record of a peer which may have restarted.
  Readiness want_to_send(const Gid& mgid, Purpose purpose, Instant now);

  // Takes traps 66 and 67, and ignores the others.
  void on_trap(Trap trap, const Gid& mgid, Instant now);
  void advance(Instant now);

  SavedGroups save() const;
  // After start(). The records are used at once, and rejoined as after refresh(). Whoever listened
  // has `inheritance_grace` to call listen() again, before the group is left.
  void inherit(const SavedGroups& saved, Instant now);

  const Gid& broadcast_mgid() const { return broadcast_; }
  // Valid until the next call that is not const.
  const McMemberRecord* find(const Gid& mgid) const;
  const McMemberRecord* broadcast() const { return find(broadcast_); }
  // Unless the last join of the broadcast group succeeded. Its old record may still be in use.
  const std::optional<Refusal>& broadcast_refusal() const { return broadcast_refusal_; }
  // The groups whose last join failed, and with what.
  std::vector<std::pair<Gid, MadStatus>> refused() const;
  // After stop(): whether the SA has yet to confirm a leave.
  bool is_leaving() const;
  size_t size() const { return groups_.size(); }
  std::vector<GroupInfo> list(const Gid& from = {}, size_t most = SIZE_MAX) const;

 private:
  enum class Step : uint8_t { join, create_to_send, leave };

  struct Group {
    uint32_t listeners = 0;
    uint32_t routers = 0;
    std::optional<Purpose> sends;
    bool recently_wanted = false;
    bool sender_waits = false;

    std::optional<McMemberRecord> record;
    bool receives = false;
    uint8_t own_bits = 0;  // of JoinState, which the SA may hold and we must delete
    bool was_member = false;
    SaClient::Ticket request;
    Step step = Step::join;
    Instant answered_at = Instant::min();

    MadStatus refusal = MadStatus::ok;
    uint32_t refusals = 0;
    Instant refused_since;  // for this cause
    Instant next_summary;
    Instant next_creation = Instant::min();
  };

  // Groups that are rejoined in turn.
  struct Round {
    Duration spacing;
    std::set<Gid> members;
    Gid last;
    Instant next_turn = Instant::min();
  };

  // groups.cpp: what the owner wants, and upkeep.
  Group* lookup(const Gid& mgid);
  GroupRole role_of(const Gid& mgid, const Group& group) const;
  GroupState state_of(const Gid& mgid, const Group& group) const;
  bool admit(Purpose purpose, Instant now);
  void add_to_round(const Gid& mgid, const Group& group);
  void remove_from_rounds(const Gid& mgid);
  void take_turn(Round& round, Instant now);
  void check_membership(Instant now);
  void on_membership_checked(MadStatus status, Instant now);
  void check_idle(const Gid& mgid, Instant now);

  // groups_joining.cpp: the exchanges with the SA.
  SaMessage join_request(const Gid& mgid, uint8_t state, bool may_create) const;
  void submit(const Gid& mgid, Group& group, Step step, Priority priority, const SaMessage& message,
              Instant now);
  void join(const Gid& mgid, Group& group, Instant now, bool routine = false);
  void leave(const Gid& mgid, Group& group, Instant now);
  void withdraw(const Gid& mgid, Group& group, Instant now);
  void on_due(const Gid& mgid, Instant now);
  void on_answer(const Gid& mgid, uint8_t state, const SaMessage& answer, Instant now);
  void on_joined(const Gid& mgid, Group& group, const McMemberRecord& record, Instant now);
  void adopt(const SavedGroups::Joined& saved, Instant now);
  void on_broadcast_refused(Group& group, MadStatus status, Instant now);
  void on_broadcast_looked_up(const SaMessage& answer, Instant now);
  void report_broadcast_refusal(const Refusal& refusal, Instant now);
  void on_listen_refused(const Gid& mgid, Group& group, MadStatus status, Instant now);
  void on_send_refused(const Gid& mgid, Group& group, MadStatus status, Instant now);
  bool try_to_create(const Gid& mgid, Group& group, Instant now);
  static bool note_refusal(Group& group, MadStatus status, Instant now);
  static bool is_worth_saying(Group& group, bool is_new_cause, Instant now);

  SaClient& sa_;
  Pkey pkey_;
  Gid broadcast_;
  Listener& listener_;
  Random random_;
  bool running_ = false;
  bool broadcast_confirmed_ = false;  // since the last start or refresh; other joins wait for it

  std::map<Gid, Group> groups_;
  std::set<Gid> created_;
  Agenda<Gid> due_;
  Agenda<Gid> idle_checks_;
  Agenda<std::pair<Gid, Membership>> inherited_listens_;
  TokenBucket data_joins_{joins_per_second, joins_per_second};
  TokenBucket solicitation_joins_{joins_per_second, joins_per_second};

  Round vital_round_{500ms};
  Round slow_round_{2s};
  SaClient::Ticket membership_check_;
  Instant next_membership_check_;
  uint8_t broadcast_state_ = 0;  // the port's whole JoinState, as last reported
  uint32_t alarms_in_a_row_ = 0;

  PortAbility port_ability_;
  std::optional<Refusal> broadcast_refusal_;
  SaClient::Ticket broadcast_lookup_;
};

}  // namespace ipoib::fabric
