#pragma once

#include <functional>
#include <string>
#include <vector>

#include "control/reconcile/file_routes.hpp"
#include "control/reconcile/host_commit.hpp"

namespace ipoib::reconcile {

// Carries a plan out. What is new comes first and what is unwanted goes last, so that routes can
// move. After an Error it is part way, from where any plan leads on.
class Commit : Pinned {
 public:
  // Each runs in a slice.
  struct Hooks {
    // Must be rid of whatever still bears the ID of a removed interface, since a new one, in any
    // VRF, may get that ID next.
    std::function<void()> before_adding;
    // Nothing has been opened yet, by an address, a route or `forward_to`.
    std::function<void()> before_updating;
    std::function<void()> after_removing;
  };

  Commit(const Parts& parts, Plan& plan, kernel::Scope scope)
      : parts_(parts), plan_(plan), host_(parts, plan, std::move(scope)) {}

  void run(EngineRoutes& routes, const Hooks& hooks);
  const HostCommit& host() const { return host_; }

 private:
  void make_way();
  void remove_members(const std::function<bool(const Member&)>& is_going);
  void close_nics(const std::function<bool(const NicPort&)>& is_going);
  void start_ports();
  bool add_and_update_members(const Hooks& hooks);
  void isolate();
  void size_nics(bool only_raises);
  void remove_unused_vrfs();
  bool is_unwanted(const Member& member) const { return plan_.find(member.name()) == nullptr; }

  const Parts& parts_;
  Plan& plan_;
  HostCommit host_;
};

}  // namespace ipoib::reconcile
