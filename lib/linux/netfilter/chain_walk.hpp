#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "linux/netfilter/rule_effect.hpp"

namespace ipoib::netfilter {

Place place_of(const Table& table, const std::string& chain, uint64_t handle = 0);
// Keeps the list within max_obstacles, and free of what an earlier entry makes needless.
void add_obstacle(std::vector<Obstacle>& obstacles, Obstacle obstacle);

// Follows a class of packets down every branch of a base chain that they may take.
class ChainWalk {
 public:
  struct Result {
    std::vector<Obstacle> obstacles;
    bool refuses_by_default = false;
    bool reads_ct_mark = false;
    bool sets_mark = false;
    // With `compares_replies`: a rule that may treat a UDP flow otherwise once it is replied.
    std::optional<Place> changes_on_reply;
  };

  // With `compares_replies` the packets are replied UDP, and it is also an obstacle if they may be
  // dropped where unreplied ones pass: a lease outlives the first reply.
  ChainWalk(const Table& table, const LeasedPacket& packet, bool compares_replies = false)
      : table_(table), packet_(packet), compares_replies_(compares_replies) {}

  Result run(const std::string& base_chain, bool has_read_ct_mark);

 private:
  // What may have happened to a packet on its way here.
  struct History {
    bool has_read_ct_mark = false;
    bool has_diverged = false;  // from the way that it took while unreplied

    auto operator<=>(const History&) const = default;
  };

  struct Obstacles {
    std::vector<Obstacle> selective;
    std::vector<Obstacle> general;  // no selector holds for these

    void add(const Obstacles& others, const Selector& within = {});
  };

  // Of a chain and those below it. An obstacle counts only if packets that meet it may then be
  // accepted, since others earn no lease.
  struct Summary {
    Obstacles before_accept;
    Obstacles before_return;
    bool may_accept = false;
    std::optional<History> on_return;  // if it may
    // For packets that match only the rules without conditions: accept, drop or back.
    std::optional<Verdict::Code> by_default;
    bool reads_ct_mark = false;
    bool sets_mark = false;
    std::optional<Place> changes_on_reply;
  };

  // The walk of one chain, so far.
  struct Progress {
    Summary summary;
    Obstacles met;
    History history;
    int depth = 0;
  };

  const Summary& summarise(const std::string& name, History history, int depth);
  bool visit(const Rule& rule, const Place& place, Progress& progress);
  bool follow(const Verdict& verdict, const RuleEffect& effect, const Place& place, History history,
              Progress& progress);
  bool call(const Verdict& verdict, const RuleEffect& effect, History history, Progress& progress);
  static void leave(Progress& progress, History history);

  const Table& table_;
  LeasedPacket packet_;
  bool compares_replies_;
  std::map<std::pair<std::string, History>, Summary> summaries_;
};

}  // namespace ipoib::netfilter
