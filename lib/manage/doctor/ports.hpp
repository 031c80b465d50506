#pragma once

#include <string>
#include <vector>

#include "device/infiniband/port_diagnoses.hpp"
#include "manage/doctor/finding.hpp"

namespace ipoib::doctor {

struct Port {
  hca::Identity identity;
  hca::PortStatus status;
  std::string lost;  // why the daemon cannot open it, if it cannot

  std::string name() const { return hca::name_of(identity); }
};

// An interface, or what would be one.
struct Partition {
  std::string interface;
  Pkey pkey;
  std::vector<Port> ports;  // any one will do
};

// The link, the subnet manager and the P_Key table. Returns whether some port is fit for use.
bool check_ports(const Partition& partition, Findings& findings);

}  // namespace ipoib::doctor
