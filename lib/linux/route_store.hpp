#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/handle.hpp"
#include "linux/link_store.hpp"
#include "linux/listener.hpp"
#include "linux/messages.hpp"
#include "linux/nexthop_store.hpp"
#include "linux/router_set.hpp"

namespace ipoib::kernel {

// All of a route but its prefix. As with Linux's fib_info, routes that are alike share one.
struct RouteInfo {
  uint32_t table = 0;
  Family family = Family::ipv4;
  ListedRoute route;

  auto operator<=>(const RouteInfo&) const = default;
};

// Something that routes need, and by which they are indexed.
struct Dependency {
  enum class Kind : uint8_t { link, nexthop, source };

  static Dependency on_link(int ifindex) { return {Kind::link, uint32_t(ifindex)}; }
  static Dependency on_nexthop(uint32_t id) { return {Kind::nexthop, id}; }
  // IPv6 addresses that end alike share one.
  static Dependency on_source(const IpAddress& source) { return {Kind::source, source.to_v4()}; }

  Kind kind;
  uint32_t value;

  auto operator<=>(const Dependency&) const = default;
};

// A copy of the kernel's FIB, in its order, with the best route of each prefix as last reported.
// It does no I/O.
class RouteStore : Pinned {
 public:
  // What an edit has done to the routes of a RouteInfo.
  enum class Effect : uint8_t { none, changed, removed, repeated };
  using Edit = std::function<Effect(RouteInfo&)>;

  RouteStore(const LinkStore& links, const NexthopStore& nexthops, Listener& listener);
  ~RouteStore();

  // Each reports its effect at once.
  void apply(RouteReport report);
  void add_dumped(RouteReport report);

  void begin_dump();
  // An incomplete dump is no proof of absence, so it removes only what several have missed.
  void end_dump(bool complete);
  // Reports every route of the table, changed or not.
  void report_again(uint32_t table);
  // Applies `edit` to what has the dependency. Nothing else may be changed while is_editing().
  void edit(Dependency dependency, Edit edit);

  // The three above leave their work to this, which does one prefix or one RouteInfo a call.
  void work();
  bool is_editing() const { return !edits_.empty(); }
  bool has_work() const { return is_editing() || !reviews_.empty() || !walks_.empty(); }
  bool is_sweeping() const { return walks_.contains(every_table); }

  // Linux announces an expiry late or never, and extends one silently, so only a dump can tell.
  // This is how soon one is needed, for the routes that came since the last call.
  std::optional<Duration> take_next_expiry() { return std::exchange(next_expiry_, {}); }
  RouterSet& routers() { return routers_; }

  bool is_used(Dependency dependency) const;
  // Whether the longest match in the table is a local route.
  bool is_local(uint32_t table, const IpAddress& address) const;

 private:
  // The kernel has no table 0.
  static constexpr uint32_t every_table = 0;

  class Shared;
  struct Slot;
  using Users = std::list<std::pair<const RouteKey, Slot>*>;
  using Reported = std::shared_ptr<const std::optional<Route>>;

  struct Entry {
    std::shared_ptr<Shared> shared;
    Users::iterator as_user;
    uint64_t seen = 0;  // the latest dump that had begun when the kernel last mentioned it
  };
  struct Slot {
    std::vector<Entry> entries;
    Reported reported;  // null for none
  };
  using Slots = std::map<RouteKey, Slot>;
  using Entries = std::vector<Entry>;

  struct PendingEdit {
    Dependency dependency;
    Edit edit;
    uint64_t next_serial = 0;
  };
  // A visit to each prefix of a table, in order.
  struct Walk {
    RouteKey next;
    bool is_wanted_again = false;
  };

  Slots::iterator slot_for(const RouteKey& key);
  void insert(Slots::iterator slot, Entries::iterator place, ListedRoute route);
  Entries::iterator erase(Entries& entries, Entries::iterator entry);
  static Entries::iterator find_same(Entries& entries, const RouteReport& report);
  void add(Slots::iterator slot, RouteReport report);
  void remove(Slots::iterator slot, const RouteReport& report);

  void note_expiry(const RouteReport& report);
  void expect_expiry(Duration wait);

  void start_walk(uint32_t table);
  void continue_walk();
  void continue_edit();
  void continue_review();
  void prune(Entries& entries);
  const Reported& resolve(Shared& shared) const;
  Reported with_every_source(const Entries& entries) const;
  void publish(Slots::iterator slot, const std::function<bool(const Shared&)>& is_repeated = {});

  const LinkStore& links_;
  const NexthopStore& nexthops_;
  Listener& listener_;
  RouterSet routers_;
  std::optional<Duration> next_expiry_;
  std::map<RouteInfo, Shared*> interned_;
  std::map<std::pair<Dependency, uint64_t>, Shared*> dependents_;  // with their serial numbers
  uint64_t serials_ = 0;
  Slots slots_;
  Slots::iterator hint_ = slots_.end();
  std::deque<PendingEdit> edits_;
  std::deque<std::shared_ptr<Shared>> reviews_;
  std::map<uint32_t, Walk> walks_;  // by table
  bool walks_next_ = false;
  uint64_t dump_ = 0;
  uint64_t oldest_trusted_ = 0;
  size_t entries_ = 0;
  size_t unseen_entries_ = 0;  // since the latest dump began
};

}  // namespace ipoib::kernel
