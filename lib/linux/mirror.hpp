#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "base/handle.hpp"
#include "base/time.hpp"
#include "linux/listener.hpp"
#include "linux/memberships.hpp"
#include "linux/netlink_thread.hpp"
#include "linux/network_state.hpp"

namespace ipoib::kernel {

// Follows the links, addresses, rules, routes and group memberships of the network namespace in
// which it was made. It first reports everything that exists, but never from its constructor.
//
// Notifications are applied as they come, and NetworkState derives what they leave out. After an
// overflow, and the few changes whose effect it cannot derive, the mirror resyncs, by dump, mark
// and sweep. Dumps share the notifications' socket, so the two arrive in order.
class Mirror : Pinned {
 public:
  struct Statistics {
    uint64_t overflows = 0;
    uint64_t resyncs = 0;
    uint64_t work = 0;  // messages, and visits to a prefix or a RouteInfo
  };

  // A route's notification takes about 1 KiB of the buffer until it is read.
  explicit Mirror(Listener& listener, int buffer_bytes = 32 << 20);

  // Readable for as long as process() has work.
  int fd() const { return socket_.bell().fd(); }
  // Handles several hundred messages or prefixes at most, and fewer if they take milliseconds.
  void process(Instant now);
  void advance(Instant now);

  // Memberships are reported for watched interfaces only. unwatch() reports no leaves.
  void watch(int ifindex) { memberships_.watch(ifindex); }
  void unwatch(int ifindex) { memberships_.unwatch(ifindex); }
  // For when the host sends IGMP or MLD. It is cheap: advance() does the reading.
  void memberships_may_have_changed() { memberships_.may_have_changed(); }

  // Reports every route of the table again, changed or not.
  void report_again(uint32_t table);
  // The same for a link, its addresses, and the routes that use it.
  void report_again_by(int ifindex);
  // A barrier, for all that the kernel has announced by now. The two above include it.
  void catch_up();
  // Whether the first dump, and all that those three asked for, has been reported. Unlike
  // synchronised(), it comes true however fast the routes change.
  bool has_caught_up() const { return has_caught_up_; }
  // The addresses that the listener has been given.
  std::vector<IpPrefix> addresses_of(int ifindex) const {
    return state_.links().addresses_of(ifindex);
  }

  // No resync is under way or waiting, and every change read so far has been reported.
  bool synchronised() const {
    return stage_ == Stage::idle && !resync_at_ && !state_.routes().has_work();
  }
  const Statistics& statistics() const { return statistics_; }

 private:
  enum class Stage : uint8_t { idle, links, settings, addresses, rules, nexthops, routes, review };

  bool read(Instant now);
  void finish(const NetlinkThread::Batch& batch);
  void handle(const Message& message, Instant now);
  NetworkState::Consequence update(const Message& message, bool dumped);

  void want_resync();
  void look_for_expiry(Instant now);
  bool resync_due(Instant now) const;
  void continue_resync(Instant now);
  void ask_for_dump();
  void begin_dump();
  void end_dump(const Outcome& outcome, Instant now);
  void sweep();
  void end_resync(Instant now);

  Listener& listener_;
  NetworkState state_;
  Memberships memberships_;
  NetlinkThread socket_;
  std::optional<Bytes> unread_;  // of the oldest batch
  std::set<int> links_to_repeat_;

  Stage stage_ = Stage::idle;
  bool dumping_ = false;
  bool dump_incomplete_ = false;
  bool has_every_address_ = false;
  bool retry_ = false;
  int retries_ = 0;
  int rule_dumps_ = 0;
  uint64_t needed_resync_ = 1;  // until it has finished, the copy is known to be wrong
  uint64_t finished_resync_ = 0;
  std::optional<Instant> resync_at_ = Instant{};
  Instant resync_began_;
  uint64_t work_before_resync_ = 0;
  Instant rested_;
  std::optional<Instant> next_expiry_;
  Instant rested_for_expiry_;

  // A barrier waits for a flush, then for the resync that was needed by then, then for the routes.
  std::optional<uint64_t> awaited_flush_;
  uint64_t awaited_resync_ = 1;
  bool has_caught_up_ = false;
  Statistics statistics_;
};

}  // namespace ipoib::kernel
