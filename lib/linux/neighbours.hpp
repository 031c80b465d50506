#pragma once

#include <functional>
#include <map>

#include "linux/messages.hpp"
#include "linux/netlink.hpp"

namespace ipoib::kernel {

// Follows the kernel's ARP and ND entries on one Ethernet interface, and has it resolve addresses.
class Neighbours : Pinned {
 public:
  // Called for each change and each failed resolution. The entry is empty if it was deleted.
  using Listener = std::function<void(const IpAddress&, const std::optional<Neighbour>&)>;

  // The first process() reports everything that exists.
  Neighbours(int ifindex, Listener listener);

  // Readable when process() has work.
  int fd() const { return events_.fd(); }
  void process();

  // Tells the kernel that the address is in use, so that it resolves it, or verifies a stale entry.
  // Returns an errno, or 0.
  int use(const IpAddress& address);

  const std::map<IpAddress, Neighbour>& entries() const { return entries_; }

 private:
  void apply(const IpAddress& address, const std::optional<Neighbour>& entry);
  void read_all();

  int ifindex_;
  Listener listener_;
  Netlink events_;
  Netlink requests_;
  std::map<IpAddress, Neighbour> entries_;
  bool is_behind_ = true;
};

}  // namespace ipoib::kernel
