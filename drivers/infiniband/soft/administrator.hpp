#pragma once

#include <deque>
#include <set>
#include <tuple>

#include "infiniband/soft/groups.hpp"
#include "infiniband/soft/mad_network.hpp"
#include "protocol/wire/sa.hpp"

namespace ipoib::hca::soft {

// The SA, with OpenSM's answers. It has no RMPP, so it refuses GetTable.
class Administrator : Pinned {
 public:
  Administrator(Subnet& subnet, MadNetwork& network);

  Groups& groups() { return groups_; }
  const SaCounts& counts() const { return counts_; }
  bool is_running() const { return running_; }

  void receive(const MadPacket& packet);
  // Answers the requests that the service rate has held back.
  void advance();
  void notify(Trap trap, const Gid& gid);

  void stop();
  void restart();
  void set_mood(SaMood mood) { mood_ = mood; }
  // Drops the port's memberships and subscriptions.
  void forget(PortIndex port);

 private:
  struct Request {
    MadPacket packet;
    SaMessage message;
    Instant due;
  };
  struct Subscription {
    PortIndex port = 0;
    Trap trap{};
    Gid gid;

    auto operator<=>(const Subscription&) const = default;
  };
  struct Endpoint {
    Lid lid{};
    Pkey pkey;
    uint16_t mtu = 0;
    uint8_t rate = 0;
  };

  void count(const SaMessage& request);
  void serve(const MadPacket& packet, const SaMessage& request);
  void send(const Port& to, bool has_grh, const SaMessage& message);
  // Each turns the request's record into the response's.
  MadStatus answer(const Port& from, SaMessage& message);
  MadStatus join(McMemberRecord& record, uint64_t mask);
  MadStatus create_group(const Port& port, McMemberRecord record, uint64_t mask);
  MadStatus leave(McMemberRecord& record, uint64_t mask);
  MadStatus get_group_at(McMemberRecord& record);
  MadStatus get_member(McMemberRecord& record, uint64_t mask);
  MadStatus get_path(const Port& from, PathRecord& record, uint64_t mask);
  MadStatus subscribe(const Port& from, const InformInfo& record);
  std::optional<Endpoint> find_endpoint(const Gid& gid, Pkey partition);

  Subnet& subnet_;
  MadNetwork& network_;
  Groups groups_;
  SaCounts counts_;
  bool running_ = true;
  SaMood mood_ = SaMood::answering;
  std::deque<Request> backlog_;
  Instant idle_at_{};
  std::set<Subscription> subscriptions_;
};

}  // namespace ipoib::hca::soft
