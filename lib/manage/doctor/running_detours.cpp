#include "manage/doctor/running_detours.hpp"

#include "control/engine.hpp"

namespace ipoib {
namespace {

std::string remedy_for(DetourReason reason) {
  if (reason == DetourReason::netfilter) {
    return "none is needed: after its first packets, the engine forwards a TCP or UDP flow itself";
  }
  return "none is needed, unless that traffic must have the engine's speed";
}

}  // namespace

void examine_detours(Engine& engine, doctor::Findings& findings) {
  using doctor::Severity;
  const Detours& detours = engine.detours();
  for (const DetourCause& cause : detours.causes()) {
    findings.add({Problem::detour, Severity::note, cause.subject,
                  fmt::format("transit goes by way of Linux, for {}", cause.setting),
                  remedy_for(cause.reason)});
  }
  if (detours.judgement()) {
    for (Diagnosis& diagnosis : diagnose_ruleset(*detours.judgement())) {
      const bool refuses = diagnosis.problem == Problem::firewall_refuses;
      findings.add(refuses ? Severity::warning : Severity::note, "host", std::move(diagnosis));
    }
  }
  if (!detours.cookie_failure().empty()) {
    findings.add({Problem::no_cookie_table, Severity::warning, "host", detours.cookie_failure(),
                  "use Linux 5.16 or later, with nftables and its netdev egress hook, and no "
                  "user namespace"});
  }
}

}  // namespace ipoib
