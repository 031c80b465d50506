#pragma once

#include <bitset>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "datapath/workers.hpp"

namespace ipoib::policy {

class HeaderReader;

std::string_view name_of(config::Action action);

// The rules and reverse-path checks that are in force, as the control core sees them.
class Policy : Pinned {
 public:
  class Compiled;

  struct Place {
    std::string name;
    InterfaceId id = 0;
    bool is_strict = false;
  };
  // A rule keeps them over a reload for as long as it keeps its name.
  struct Hits {
    std::string name;
    std::string_view action;
    uint64_t packets = 0;
    uint64_t bytes = 0;
    uint64_t dropped = 0;
  };

  Policy(Workers& workers, const Tables& tables);
  ~Policy();

  // Changes nothing yet, and may run on another thread. Throws Error.
  std::shared_ptr<Compiled> compile(const std::vector<config::Rule>& rules) const;
  // The same without an engine, for one that will have that many workers.
  static std::shared_ptr<Compiled> compile(const std::vector<config::Rule>& rules, size_t workers);
  // Until the next enforce(), nothing passes by an interface that the last one did not name.
  void bar_new_interfaces();
  // Until the next enforce(), packets must pass these too, which count and charge nothing. So while
  // a reload changes the routes, nothing passes that neither file would let through.
  void anticipate(std::shared_ptr<Compiled> rules, const std::vector<Place>& interfaces);
  // Each worker changes over between two turns, so a packet meets all old rules or all new ones.
  void enforce(std::shared_ptr<Compiled> rules, const std::vector<Place>& interfaces);

  std::vector<Hits> hits() const { return hits_of(*current_); }
  // Gives another forwarder the same policy, which then counts and charges nothing. The result must
  // outlive its use, and that must end before the next enforce().
  std::shared_ptr<void> lend_to(Forwarder& forwarder) const;

 private:
  struct Rehearsal;

  void tell_workers(bool is_needed);
  std::vector<Hits> hits_of(const Compiled& compiled) const;

  Workers& workers_;
  const Tables& tables_;
  // They remember fragments, so they outlast the rules.
  std::vector<std::unique_ptr<HeaderReader>> readers_;
  mutable std::mutex mutex_;  // for compile() to read `current_`
  std::shared_ptr<Compiled> current_;
  std::shared_ptr<Compiled> coming_;
  std::vector<std::unique_ptr<Rehearsal>> rehearsals_;  // of `coming_`, for each worker
  std::array<uint8_t, exit_count> sides_{};
  std::bitset<max_interfaces> strict_;
  std::map<std::string, Hits> earlier_;
};

}  // namespace ipoib::policy
