#include "bench/cost/bare_scan.hpp"

#include <hs.h>

#include <numeric>

#include "base/error.hpp"
#include "bench/cost/rules.hpp"

namespace ipoib::bench::cost {

double bare_scan_nanoseconds(Gateway& gateway, const Workload& workload,
                             std::span<const Bytes> payloads, Duration duration) {
  const std::vector<std::string> words = literals(workload.shape().payloads);
  std::vector<const char*> expressions(words.size());
  std::ranges::transform(words, expressions.begin(), &std::string::c_str);
  std::vector<unsigned> ids(words.size());
  std::iota(ids.begin(), ids.end(), 0);
  hs_database_t* database = nullptr;
  hs_compile_error_t* problem = nullptr;
  hs_scratch_t* scratch = nullptr;
  if (hs_compile_multi(expressions.data(), nullptr, ids.data(), ids.size(), HS_MODE_BLOCK, nullptr,
                       &database, &problem) != HS_SUCCESS ||
      hs_alloc_scratch(database, &scratch) != HS_SUCCESS) {
    throw Error("Hyperscan cannot compile {} literals: ask for fewer", words.size());
  }
  const Handle<hs_database_t, hs_free_database> owned_database(database);
  const Handle<hs_scratch_t, hs_free_scratch> owned_scratch(scratch);

  uint64_t scans = 0;
  Duration spent{};
  gateway.workers().run_on(0, [&](Worker& /*worker*/) {
    const Duration before = gateway.time_of_worker(0);
    for (const Instant end = Clock::now() + duration; Clock::now() < end;) {
      for (const Bytes payload : payloads) {
        hs_scan(database, reinterpret_cast<const char*>(payload.data()), payload.size(), 0, scratch,
                nullptr, nullptr);
      }
      scans += payloads.size();
    }
    spent = gateway.time_of_worker(0) - before;
  });
  return double(spent.count()) / double(scans);
}

}  // namespace ipoib::bench::cost
