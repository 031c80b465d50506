#include "datapath/policy/patterns.hpp"

#include <hs.h>

#include "base/error.hpp"
#include "base/printable.hpp"

namespace ipoib::policy {

Patterns::Patterns(std::span<const config::Rule> rules) : rule_count_(rules.size()) {
  std::vector<const char*> expressions;
  std::vector<unsigned> owners;
  for (size_t index = 0; index < rules.size(); ++index) {
    for (const std::string& pattern : rules[index].payloads) {
      expressions.push_back(pattern.c_str());
      owners.push_back(index);
    }
  }
  if (expressions.empty()) return;

  // A payload is bytes, so a newline must not hide anything from a dot.
  const std::vector<unsigned> flags(expressions.size(), HS_FLAG_DOTALL | HS_FLAG_SINGLEMATCH);
  hs_database_t* database = nullptr;
  hs_compile_error_t* problem = nullptr;
  if (hs_compile_multi(expressions.data(), flags.data(), owners.data(), expressions.size(),
                       HS_MODE_BLOCK, nullptr, &database, &problem) == HS_SUCCESS) {
    database_.reset(database);
    return;
  }
  const Handle<hs_compile_error_t, hs_free_compile_error> owned(problem);
  if (problem->expression < 0) {
    throw Error("the rules' payloads cannot be compiled together: {} Simplify or remove some",
                problem->message);
  }
  const config::Rule& rule = rules[owners[problem->expression]];
  throw Error("rule '{}' on line {} has a bad payload, '{}': {}", rule.name, rule.line,
              printable(expressions[problem->expression]), printable(problem->message));
}

void Patterns::release(hs_database* database) { hs_free_database(database); }

Patterns::Scanner::Scanner(const Patterns& patterns) : database_(patterns.database_.get()) {
  if (database_ == nullptr) return;
  hs_scratch_t* scratch = nullptr;
  if (hs_alloc_scratch(database_, &scratch) != HS_SUCCESS) {
    throw Error("too little memory to match payloads: have fewer patterns or workers");
  }
  scratch_.reset(scratch);
  found_.reserve(patterns.rule_count_);
}

void Patterns::Scanner::release(hs_scratch* scratch) { hs_free_scratch(scratch); }

std::span<const uint32_t> Patterns::Scanner::scan(Bytes payload) noexcept {
  found_.clear();
  // Each rule is reported once, so the vector never grows.
  const match_event_handler collect = [](unsigned rule, auto /*from*/, auto /*to*/,
                                         unsigned /*flags*/, void* found) {
    static_cast<std::vector<uint32_t>*>(found)->push_back(rule);
    return 0;
  };
  hs_scan(database_, reinterpret_cast<const char*>(payload.data()), payload.size(), 0,
          scratch_.get(), collect, &found_);
  return found_;
}

}  // namespace ipoib::policy
