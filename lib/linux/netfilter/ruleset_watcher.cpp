#include "linux/netfilter/ruleset_watcher.hpp"

#include <poll.h>
#include <pthread.h>

#include <array>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "base/helper_cpus.hpp"
#include "linux/netfilter/judge.hpp"
#include "linux/netfilter/legacy_tables.hpp"
#include "linux/netfilter/nfnetlink.hpp"
#include "linux/netfilter/nftables.hpp"

namespace ipoib::netfilter {
namespace {

constexpr int poll_interval_ms = 200;
// After each reading, so that a stream of commits cannot keep a CPU busy.
constexpr Duration least_rest = 20ms;

// None without netfilter or the privilege, of which the reader makes what it should.
std::optional<kernel::Netlink> listen_to_commits() {
  try {
    kernel::Netlink netlink(NETLINK_NETFILTER);
    netlink.join(NFNLGRP_NFTABLES);
    return netlink;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

// Judges the host's ruleset again whenever it has changed.
class RulesetReader {
 public:
  // Nothing, if all is as it was at the last call. `has_heard`: nftables has announced something.
  std::optional<Judgement> check(const Scope& scope, bool has_heard) {
    try {
      // Asking a kernel that lacks nftables makes it search for the module each time.
      const bool asks = has_heard || !last_ || !last_->nftables.empty();
      if (asks && !nftables_ && kernel::Netlink::is_supported(NETLINK_NETFILTER))
        nftables_.emplace();
      Version now{scope, asks && nftables_ ? nftables_->version() : Value{}, read_legacy_tables()};
      if (now == last_) return std::nullopt;
      Ruleset ruleset = now.nftables.empty() ? Ruleset{} : nftables_->read(scope.own_tables);
      for (const LegacyTable& table : now.legacy)
        ruleset.tables.push_back(parse_legacy_table(table));
      judgement_ = judge(ruleset, scope, judgement_);
      last_ = std::move(now);
      failure_.clear();
      return judgement_;
    } catch (const std::exception& error) {
      last_.reset();
      nftables_.reset();
      if (std::exchange(failure_, error.what()) == error.what()) return std::nullopt;
      return judge_unreadable(failure_);
    }
  }

 private:
  struct Version {
    Scope scope;
    std::vector<uint8_t> nftables;
    std::vector<LegacyTable> legacy;

    bool operator==(const Version&) const = default;
  };

  std::optional<Nftables> nftables_;
  std::optional<Version> last_;
  Judgement judgement_;  // of the last ruleset that could be read
  std::string failure_;
};

Judgement judge_host(const Scope& scope) {
  return RulesetReader().check(scope, /*has_heard=*/false).value();
}

class RulesetWatcher::Thread : Pinned {
 public:
  Thread(Scope scope, Judgement& first) : scope_(std::move(scope)) {
    first = reader_.check(scope_, /*has_heard=*/false).value();
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }
  ~Thread() {
    thread_.request_stop();
    wake_.ring();
  }

  int fd() const { return bell_.fd(); }
  std::optional<Judgement> take() {
    bell_.clear();
    const std::lock_guard lock(mutex_);
    return std::exchange(news_, std::nullopt);
  }
  void set_scope(Scope scope) {
    const std::lock_guard lock(mutex_);
    if (scope == scope_) return;
    scope_ = std::move(scope);
    wake_.ring();
  }

 private:
  void run(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "netfilter");
    move_to_helper_cpus();
    for (bool has_heard = wait(); !stop.stop_requested(); has_heard = wait()) {
      std::optional<Judgement> judgement = reader_.check(scope(), has_heard);
      if (judgement) {
        const std::lock_guard lock(mutex_);
        news_.swap(judgement);
        bell_.ring();
      }
      std::this_thread::sleep_for(least_rest);
    }
  }

  Scope scope() {
    const std::lock_guard lock(mutex_);
    return scope_;
  }

  // Whether nftables announced anything. What it was does not matter, nor whether some was lost.
  bool wait() {
    std::array<pollfd, 2> watched{{{wake_.fd(), POLLIN}, {commits_ ? commits_->fd() : -1, POLLIN}}};
    poll(watched.data(), watched.size(), poll_interval_ms);
    wake_.clear();
    if (watched[1].revents == 0) return false;
    constexpr int most_datagrams = 1024;
    for (int i = 0; i < most_datagrams; ++i) {
      const auto [datagram, overflowed] = commits_->receive();
      if (datagram.empty() && !overflowed) break;
    }
    return true;
  }

  std::optional<kernel::Netlink> commits_ = listen_to_commits();
  RulesetReader reader_;
  Doorbell bell_;
  Doorbell wake_;
  std::mutex mutex_;  // for the next two
  Scope scope_;
  std::optional<Judgement> news_;
  std::jthread thread_;
};

RulesetWatcher::RulesetWatcher(EventLoop& loop, Scope scope, Handler on_change)
    : on_change_(std::move(on_change)),
      thread_(std::make_unique<Thread>(std::move(scope), judgement_)),
      watch_(loop, thread_->fd(), [this] {
        std::optional<Judgement> news = thread_->take();
        if (!news) return;
        judgement_ = std::move(*news);
        on_change_(judgement_);
      }) {}

RulesetWatcher::~RulesetWatcher() = default;

void RulesetWatcher::set_scope(Scope scope) { thread_->set_scope(std::move(scope)); }

}  // namespace ipoib::netfilter
