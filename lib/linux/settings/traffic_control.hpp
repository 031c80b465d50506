#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "linux/netlink.hpp"

namespace ipoib::kernel {

// What someone has put in the way of an interface's packets, such as "qdisc tbf 8001:". Empty where
// there is nothing.
struct TrafficControl {
  std::string ingress{};
  std::string egress{};

  bool operator==(const TrafficControl&) const = default;
};

struct Qdisc {
  int ifindex = 0;
  uint32_t handle = 0;
  uint32_t parent = 0;
  std::string kind;
};

std::optional<Qdisc> parse_qdisc(const Message& message);

// Reads qdiscs, their filters, and tcx and XDP programs. It waits for RTNL.
class TrafficControlReader {
 public:
  struct Device {
    int ifindex = 0;
    bool has_our_xdp_program = false;
  };

  // By ifindex. Qdiscs and filters are as it last read them unless `rereads_qdiscs`: Linux
  // announces those, but not programs. Throws Error.
  std::map<int, TrafficControl> read(const std::vector<Device>& devices, bool rereads_qdiscs);

 private:
  void read_qdiscs(const std::vector<Device>& devices);
  std::string first_filter(int ifindex, uint32_t minor);
  bool has_xdp_program(int ifindex);

  Netlink netlink_;
  std::map<int, TrafficControl> by_qdiscs_;
};

}  // namespace ipoib::kernel
