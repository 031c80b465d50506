#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "manage/api/protocol.hpp"

namespace ipoib::doctor {

// Scripts depend on the names.
enum class Problem : uint8_t {
  // The host
  no_daemon,
  no_hugepages,
  memlock_limit,
  numa_mismatch,
  no_infiniband_port,
  no_verbs_access,
  no_umad_access,
  ib_cm_loaded,
  kernel_interface,
  // Ports
  device_lost,
  no_link,
  no_subnet_manager,
  sa_not_answering,
  pkey_missing,
  limited_membership,
  direct_queues_failed,
  // Groups and peers
  no_broadcast_group,
  port_rate_too_low,
  port_mtu_too_low,
  multicast_lids_used_up,
  join_refused,
  no_path,
  // Interfaces
  group_mtu_too_low,
  mtu_mismatch,
  shared_mtu_too_high,
  duplicate_address,
  draining,
  interface_down,
};

inline constexpr size_t problem_count = size_t(Problem::interface_down) + 1;

std::string_view name_of(Problem problem);
std::string_view meaning_of(Problem problem);

// An error stops traffic.
enum class Severity : uint8_t { warning, error };

constexpr Severity error_if(bool stops_traffic) {
  return stops_traffic ? Severity::error : Severity::warning;
}

struct Finding {
  Problem problem;
  Severity severity;
  std::string subject;  // an interface, a port, or "host"
  std::string evidence;
  std::string remedy;
};

// From a message of the form "cause: remedy".
Finding finding_from(Problem problem, Severity severity, std::string subject,
                     std::string_view message);

class Findings {
 public:
  // The same finding twice counts once, at its worst.
  void add(Finding finding);
  const std::vector<Finding>& all() const { return all_; }
  // Errors first.
  api::Json to_json() const;

 private:
  std::vector<Finding> all_;
};

}  // namespace ipoib::doctor
