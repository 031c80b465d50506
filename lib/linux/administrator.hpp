#pragma once

#include <memory>
#include <string>
#include <vector>

#include "linux/pass.hpp"

namespace ipoib::kernel {

// Brings the kernel to what is wanted, from whatever it has now, and leaves what others added. What
// it makes outlives the process, and the next one with the same owner adopts it. It may wait long
// for RTNL, so it is not for the control core.
class Administrator : Pinned {
 public:
  explicit Administrator(Owner owner) : owner_(owner) {}

  Owner owner() const { return owner_; }
  // Throws Error for what can be known to fail, and changes nothing. Returns whether some of the
  // host interfaces exist. With `shares_taps` a process may still hold those, as this one does.
  bool check(const Wanted& wanted, bool shares_taps) const;

  // A pass has three parts, between which the engine attaches and detaches its interfaces.
  // `wanted` must outlive it. What the kernel refuses goes in its `faults`.
  std::unique_ptr<Pass> begin(const Wanted& wanted, Scope scope);
  static void set_links_and_addresses(Pass& pass);
  // It also removes old addresses, which cannot be undone, since routes of others may go with them.
  static void set_routes(Pass& pass);
  static void remove_unwanted(Pass& pass);

  // Undoes everything of this owner's, and logs what it cannot.
  void clear();

 private:
  Owner owner_;
  Claims claims_;
};

// How the kernel differs from what is wanted. Throws Error.
std::vector<Drift> find_drift(const Wanted& wanted, Owner owner);

}  // namespace ipoib::kernel
