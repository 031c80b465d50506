#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "linux/listener.hpp"
#include "linux/marked_map.hpp"
#include "linux/messages.hpp"

namespace ipoib::kernel {

using Nexthops = MarkedMap<uint32_t, Nexthop>;

// A copy of the kernel's FIB, in its order, with the best route of each prefix as last reported.
// It does no I/O.
class RouteStore {
 public:
  RouteStore(const Nexthops& nexthops, Listener& listener)
      : nexthops_(nexthops), listener_(listener) {}

  // Applies a notification, and reports its effect at once.
  void apply(RouteReport report);

  // What a dump changes is reported by the review that follows it.
  void begin_dump() { ++dump_; }
  void add_dumped(RouteReport report);
  // An incomplete dump is no proof of absence, so it removes only what several have missed.
  void end_dump(bool complete);

  // A review visits every prefix, removes stale routes and reports what has changed.
  void request_review() { review_wanted_ = true; }
  // The next review reports every route of the table, changed or not.
  void report_again(uint32_t table);
  bool reviewing() const { return review_wanted_ || cursor_; }
  void review(size_t prefixes);

 private:
  struct Entry {
    ListedRoute route;
    uint64_t seen = 0;  // the latest dump that had begun when the kernel last mentioned it
  };
  struct Slot {
    std::vector<Entry> entries;
    std::optional<Route> reported;
    bool is_repeated = false;  // by the next report, even if it has not changed
  };
  using Slots = std::map<RouteKey, Slot>;

  void add(std::vector<Entry>& entries, RouteReport report) const;
  static void remove(std::vector<Entry>& entries, const RouteReport& report);
  std::optional<Route> resolve(const ListedRoute& listed) const;
  bool expand(uint32_t id, Route& route) const;
  Slots::iterator publish(Slots::iterator slot);

  const Nexthops& nexthops_;
  Listener& listener_;
  Slots slots_;
  uint64_t dump_ = 0;
  uint64_t oldest_trusted_ = 0;
  bool review_wanted_ = false;
  std::optional<RouteKey> cursor_;
};

}  // namespace ipoib::kernel
