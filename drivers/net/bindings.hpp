#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/token_bucket.hpp"
#include "control/link/ipoib_interface.hpp"
#include "net/claims.hpp"
#include "net/directory.hpp"

namespace ipoib::net {

// Gives the MACs that the application sends to their next hops. Only those cost a path: a port that
// asked for one to every host that it hears would flood the SA.
class Bindings : Pinned, private HcaPort::User {
 public:
  static constexpr size_t capacity = Directory::default_capacity;
  static constexpr size_t most_questions = 1024;

  // The RX queue whose QPN that peer is told.
  using QueueFor = std::function<size_t(const MacAddress&)>;

  Bindings(const Instant& now, HeldPackets& held, IpoibInterface& interface, Directory& directory,
           const Claims& claims, QueueFor queue_for);
  ~Bindings();

  // For packets that wait, one of them for `destination`. Publishes the hop, now or once it can.
  void resolve(const MacAddress& mac, std::optional<IpAddress> destination);
  std::optional<IpoibAddress> link_of(const MacAddress& mac) const;
  // The directory has just heard from the peer.
  void on_heard(const Directory::Peer& peer);
  // Asks the SA whose LID that is.
  void identify(Origin stranger);
  void advance();

 private:
  struct Binding {
    IpoibAddress link;
    Instant used;
    Instant next_check;
    unsigned unanswered = 0;  // checks
    Lid lid{};                // of its path, when last looked at
  };
  struct Question {
    fabric::SaClient::Ticket ticket;
    std::optional<IpoibAddress> answer;
    Instant asked;
  };

  void bind(const MacAddress& mac, const IpoibAddress& link);
  void probe(const MacAddress& mac, const IpAddress& address);
  void check(const MacAddress& mac, Binding& binding);
  IpAddress source_for(const IpAddress& target) const;
  Question* new_question(const MacAddress& mac);
  void on_identified(Origin stranger, const Gid& gid);
  bool review(const MacAddress& mac, Binding& binding);

  // Tickets must not outlive the port's SA client.
  void on_port_closing() override { questions_.clear(); }
  void on_port_opened() override {}
  void on_port_status(bool /*forgotten*/) override {}
  void on_trap(Trap /*trap*/, const Gid& /*gid*/) override {}
  void on_qp_failure(Qpn /*qpn*/) override {}
  void on_queue_closing(size_t /*worker*/) override {}
  void on_lid_sample(const IpAddress& /*source*/, Lid /*lid*/) override {}

  const Instant& now_;
  HeldPackets& held_;
  IpoibInterface& interface_;
  Directory& directory_;
  const Claims& claims_;
  QueueFor queue_for_;
  std::map<MacAddress, Binding> bindings_;
  std::map<MacAddress, Question> questions_;
  TokenBucket probes_{200, 256};
  TokenBucket checks_{500, 256};
  MacAddress last_reviewed_;
  Instant next_review_{};
};

}  // namespace ipoib::net
