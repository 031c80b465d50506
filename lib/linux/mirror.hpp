#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <variant>

#include "base/event_loop.hpp"
#include "base/handle.hpp"
#include "base/time.hpp"
#include "linux/listener.hpp"
#include "linux/marked_map.hpp"
#include "linux/memberships.hpp"
#include "linux/messages.hpp"
#include "linux/netlink.hpp"
#include "linux/route_store.hpp"

namespace ipoib::kernel {

// Follows the links, addresses, routes and group memberships of the network namespace in which it
// was made. It first reports everything that exists, but never from its constructor.
//
// Notifications are applied as they come. Where they are incomplete it resyncs, by dump, mark and
// sweep: after an overflow, and after the events on which the kernel changes the FIB without a
// notification (a link's state changing, an IPv4 address coming or going, a nexthop object going).
// Dumps share the notifications' socket, so the two arrive in order.
class Mirror : Pinned {
 public:
  struct Statistics {
    uint64_t overflows = 0;
    uint64_t resyncs = 0;
  };

  // A route's notification takes about 1 KiB of the buffer until it is read.
  explicit Mirror(Listener& listener, int buffer_bytes = 32 << 20);

  // Readable for as long as process() has work.
  int fd() const { return ready_.get(); }
  // Handles several hundred messages or prefixes at most.
  void process(Instant now);
  void advance(Instant now);

  // Memberships are reported for watched interfaces only. unwatch() reports no leaves.
  void watch(int ifindex) { memberships_.watch(ifindex); }
  void unwatch(int ifindex) { memberships_.unwatch(ifindex); }
  // For when the host sends IGMP or MLD. It is cheap: advance() does the reading.
  void memberships_may_have_changed() { memberships_.may_have_changed(); }

  // Reports every route of the table again, changed or not.
  void report_again(uint32_t table) {
    routes_.report_again(table);
    want_resync();
    awaited_resync_ = statistics_.resyncs + 1;
  }
  // Whether a whole resync has been reported since the start, and since any report_again(). Unlike
  // synchronised(), it comes true however fast the routes change.
  bool has_caught_up() const { return finished_resync_ >= awaited_resync_; }
  // The addresses that the listener has been given.
  std::vector<IpPrefix> addresses_of(int ifindex) const;

  // No resync is under way or waiting, and every change read so far has been reported.
  bool synchronised() const { return stage_ == Stage::idle && !resync_at_ && !routes_.reviewing(); }
  const Statistics& statistics() const { return statistics_; }

 private:
  enum class Stage : uint8_t { idle, links, addresses, nexthops, routes, review };

  bool read(Instant now);
  void handle(const Message& message, Instant now);
  // Each returns whether routes may have changed unannounced.
  bool update(const LinkReport& report);
  bool update(const AddressReport& report);
  bool update(const NexthopReport& report);

  void want_resync();
  bool resync_due(Instant now) const;
  void continue_resync(Instant now);
  void start_dump();
  void end_dump(const Outcome& outcome, Instant now);
  void sweep();
  void end_resync(Instant now);

  Listener& listener_;
  Netlink netlink_;
  Doorbell more_work_;
  FileDescriptor ready_;

  MarkedMap<int, LinkReport> links_;
  MarkedMap<std::pair<int, IpPrefix>, std::monostate> addresses_;
  Nexthops nexthops_;
  RouteStore routes_;
  Memberships memberships_;

  Stage stage_ = Stage::idle;
  bool dumping_ = false;
  bool dump_incomplete_ = false;
  bool retry_ = false;
  int retries_ = 0;
  uint64_t awaited_resync_ = 1;
  uint64_t finished_resync_ = 0;
  std::optional<Instant> resync_at_ = Instant{};
  Instant resync_began_;
  Instant rested_;
  Statistics statistics_;
};

}  // namespace ipoib::kernel
