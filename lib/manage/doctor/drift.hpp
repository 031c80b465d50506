#pragma once

#include <vector>

#include "linux/pass.hpp"
#include "manage/doctor/finding.hpp"

namespace ipoib::doctor {

inline void add_drift(const std::vector<kernel::Drift>& drifts, Findings& findings) {
  for (const kernel::Drift& drift : drifts) {
    findings.add({Problem::drift, error_if(drift.stops_traffic), drift.subject, drift.evidence,
                  "run `dpdk-ipoib-ctl reload`; if nobody changed it by hand, see that no network "
                  "manager has the interface"});
  }
}

}  // namespace ipoib::doctor
