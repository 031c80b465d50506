#pragma once

#include <span>
#include <vector>

#include "base/handle.hpp"
#include "config/config.hpp"

struct hs_database;
struct hs_scratch;

namespace ipoib::policy {

// The payload patterns of all rules, as one Hyperscan database. It needs no EAL.
class Patterns {
 public:
  // Throws Error, with the name of the rule at fault.
  explicit Patterns(std::span<const config::Rule> rules);

  // One thread's scratch space.
  class Scanner {
   public:
    explicit Scanner(const Patterns& patterns);
    // The indices of the rules that have a pattern in it, each once. Valid until the next call.
    std::span<const uint32_t> scan(Bytes payload) noexcept;

   private:
    static void release(hs_scratch* scratch);

    const hs_database* database_;
    Handle<hs_scratch, release> scratch_;
    std::vector<uint32_t> found_;
  };

 private:
  static void release(hs_database* database);

  size_t rule_count_;
  Handle<hs_database, release> database_;  // null if there is no pattern
};

}  // namespace ipoib::policy
