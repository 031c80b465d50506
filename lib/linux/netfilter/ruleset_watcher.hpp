#pragma once

#include <functional>
#include <memory>

#include "base/event_loop.hpp"
#include "linux/netfilter/judgement.hpp"

namespace ipoib::netfilter {

// Reads and judges the ruleset of this thread's network namespace, which may take a while. One that
// cannot be read bears on forwarding and allows no lease, so this does not throw.
Judgement judge_host(const Scope& scope);

// Follows nftables and iptables-legacy on a thread of its own. It hears of commits at once, and
// looks for the changes that Linux does not announce five times a second.
class RulesetWatcher : Pinned {
 public:
  // Runs on the loop after each change to the ruleset, even if the judgement is the same: leases
  // must then be renewed. Changes that come close together may share a call.
  using Handler = std::function<void(const Judgement&)>;

  // Waits for the first judgement, for which the handler is not called.
  RulesetWatcher(EventLoop& loop, Scope scope, Handler on_change);
  ~RulesetWatcher();

  const Judgement& judgement() const { return judgement_; }
  // If it is another, the handler follows.
  void set_scope(Scope scope);

 private:
  class Thread;

  Judgement judgement_;
  Handler on_change_;
  std::unique_ptr<Thread> thread_;
  EventLoop::Watch watch_;
};

}  // namespace ipoib::netfilter
