// In place of patterns.cpp, in a build without Hyperscan. No rule then has a pattern to scan for.
#include "base/error.hpp"
#include "datapath/policy/patterns.hpp"

namespace ipoib::policy {

Patterns::Patterns(std::span<const config::Rule> rules) : rule_count_(rules.size()) {
  for (const config::Rule& rule : rules) {
    if (rule.payloads.empty()) continue;
    throw Error(
        "rule '{}' on line {} has a payload, but this build has no Hyperscan: remove that, or "
        "build with -Dhyperscan=enabled",
        rule.name, rule.line);
  }
}

void Patterns::release(hs_database* /*database*/) {}

Patterns::Scanner::Scanner(const Patterns& patterns) : database_(patterns.database_.get()) {}

void Patterns::Scanner::release(hs_scratch* /*scratch*/) {}

std::span<const uint32_t> Patterns::Scanner::scan(Bytes /*payload*/) noexcept { return found_; }

}  // namespace ipoib::policy
