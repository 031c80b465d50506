#pragma once

#include <set>
#include <vector>

#include "control/xdp/shared_interface.hpp"
#include "linux/links.hpp"
#include "linux/listener.hpp"

namespace ipoib {

// The kernel's side of a shared NIC. Of the NIC's addresses it touches only those that the file
// lists and the NIC lacked, and it takes those back at the end.
class SharedLink : Pinned {
 public:
  SharedLink(kernel::Links& links, SharedInterface& interface)
      : links_(links), interface_(interface), ifindex_(interface.ifindex()) {}
  ~SharedLink();

  void set_addresses(const std::vector<IpPrefix>& addresses);
  // Returns whether it has just been set up again, and so has lost its routes.
  bool on_link(const kernel::Link& link);

  SharedInterface& interface() const { return interface_; }

 private:
  void add_missing();

  kernel::Links& links_;
  SharedInterface& interface_;
  int ifindex_;
  std::vector<IpPrefix> wanted_;
  std::set<IpPrefix> added_;
  bool was_down_ = false;
};

}  // namespace ipoib
