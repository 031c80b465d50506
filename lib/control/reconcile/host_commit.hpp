#pragma once

#include <memory>
#include <string>
#include <vector>

#include "control/reconcile/plan.hpp"

namespace ipoib::reconcile {

// The part of a commit that is about Linux. What the kernel refuses does not end it.
class HostCommit : Pinned {
 public:
  HostCommit(const Parts& parts, Plan& plan, kernel::Scope scope)
      : parts_(parts), plan_(plan), scope_(std::move(scope)) {}

  // In this order. The first needs the wanted members to run, and the last the others to have gone.
  void attach_interfaces();
  void install_routes();
  void remove_unwanted();

  // Whether every host interface and VRF is there.
  bool is_whole() const { return is_whole_; }
  std::vector<std::string> faults() const {
    return pass_ ? pass_->faults : std::vector<std::string>();
  }

 private:
  void describe(Member& member);
  void follow_tables();
  void unfollow(Vrf& vrf);
  void serve(Member& member);
  void catch_up();

  const Parts& parts_;
  Plan& plan_;
  kernel::Scope scope_;
  std::unique_ptr<kernel::Pass> pass_;  // null if Linux has no part, and has had none
  bool is_whole_ = true;
};

}  // namespace ipoib::reconcile
