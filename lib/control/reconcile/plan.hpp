#pragma once

#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "control/reconcile/parts.hpp"
#include "linux/wanted.hpp"

namespace ipoib::reconcile {

// How what runs differs from a file. Making one disturbs nothing, and finds out all that can be
// known of why the file would fail.
struct Plan {
  struct HcaUse {
    hca::Identity identity;
    config::QueueSettings queues;
    bool has_connections = false;
  };
  struct HostPortPlan {
    HostSettings settings;
    BufferNeed need;
  };

  const config::Config& config;
  Occasion occasion;
  std::list<Member> wanted{};
  std::vector<HcaUse> hcas{};  // in the file's order
  std::vector<EthernetSettings> devices{};
  std::map<std::string, HostPortPlan> host_ports{};  // those that do not run as they should
  std::vector<config::Route> routes{};               // the file's, with Linux's metrics
  kernel::Wanted on_host{};
  bool adopts = false;  // some of the host interfaces

  // What must go before the rest can come.
  std::set<std::string> members_in_the_way{};
  std::set<const NicPort*> nics_in_the_way{};

  // Claimed and started, but not in the topology yet.
  std::list<NicPort> opened{};

  bool is_start() const { return occasion == Occasion::start || occasion == Occasion::takeover; }
  bool is_repair() const { return occasion >= Occasion::repair; }
  // Null if the file has none of that name.
  const Member* find(const std::string& name) const;
};

// These two throw Error. The first touches nothing.
void compare(const Parts& parts, Plan& plan);
// Takes the memory and the devices that are new, where nothing that runs is in their way.
void acquire(const Parts& parts, Plan& plan);
// In place of acquire(): throws Error for what a new program would be refused once this one had
// stopped for it, as far as that can be known while this one runs.
void check_restart(const Parts& parts, Plan& plan);
// Gives back what those two took and no commit has used.
void release(const Parts& parts, Plan& plan);

// Whether they have an adapter in common.
bool overlap(const EthernetSettings& a, const EthernetSettings& b);

// These are for the commit too, and throw Error.
Plan::HostPortPlan plan_host_port(const Parts& parts, const config::Config& config,
                                  const std::string& name);
void claim_nic(const Parts& parts, Plan& plan, EthernetSettings device);
void start_nics(const Parts& parts, Plan& plan);
// In a slice.
void start_hca(Topology& topology, const Plan::HcaUse& use);

}  // namespace ipoib::reconcile
