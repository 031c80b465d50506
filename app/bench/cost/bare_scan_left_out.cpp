// In place of bare_scan.cpp, in a build without Hyperscan.
#include "base/error.hpp"
#include "bench/cost/bare_scan.hpp"

namespace ipoib::bench::cost {

double bare_scan_nanoseconds(Gateway& /*gateway*/, const Workload& /*workload*/,
                             std::span<const Bytes> /*payloads*/, Duration /*duration*/) {
  throw Error("this build has no Hyperscan: build with -Dhyperscan=enabled");
}

}  // namespace ipoib::bench::cost
