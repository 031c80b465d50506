#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/diagnosis.hpp"
#include "control/detour/linux_settings.hpp"

namespace ipoib {

// Of the chains that refuse forwarding by default, and of the rules that keep flows with Linux.
std::vector<Diagnosis> diagnose_ruleset(const netfilter::Judgement& ruleset);

// Logs each kind of detour as it begins and ends, and what is new in the ruleset's diagnoses.
class DetourLog {
 public:
  void note(const std::vector<DetourCause>& causes, const netfilter::Judgement* ruleset);

 private:
  std::set<std::pair<DetourReason, std::string>> detours_;  // with their subjects
  std::set<std::string> diagnoses_;
};

}  // namespace ipoib
