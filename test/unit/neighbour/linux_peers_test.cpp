// The resolver among hosts that follow Linux's arp_process() and neigh_update().
#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

#include "fixture.hpp"

namespace ipoib::neighbour {
namespace {

class LinuxHosts : public testing::TestWithParam<size_t>, public Interface {
 protected:
  LinuxHosts() : Interface(LinkType::infiniband, Family::ipv4, GetParam()) { all_in_use = true; }
};
INSTANTIATE_TEST_SUITE_P(Workers, LinuxHosts, testing::Values(1, 2, 8));

// arp_filter leaves the answer to the address's own port, but does not apply to 0.0.0.0.
TEST_P(LinuxHosts, EachAddressOfAMultiRailServerIsFoundAtItsOwnPort) {
  constexpr uint32_t rails = 3;
  const auto server = [&](const Sent& frame) {
    for (uint32_t port = 0; port < rails; ++port) {
      if (frame.kind != Kind::request || frame.to.value_or(host_link(port)) != host_link(port) ||
          (frame.target != host(port) && !frame.source.is_unspecified())) {
        continue;
      }
      receive({Kind::answer, frame.target, frame.source, host_link(port)});
    }
  };
  for (uint32_t port = 0; port < rails; ++port) resolve(host(port));
  for (const Duration time : {10ms, 10000ms}) {
    run(time, server);
    for (uint32_t port = 0; port < rails; ++port) EXPECT_EQ(table.at(host(port)), host_link(port));
  }
}

TEST_P(LinuxHosts, AHostThatProxiesForItsGuestAnswersTheFirstRequestAndEveryProbe) {
  const IpAddress guest = host(99);
  const auto proxy = [&](const Sent& frame) {
    if (frame.kind != Kind::request || frame.source.is_unspecified()) return;
    receive({Kind::answer, guest, frame.source, host_link(0)});
  };
  resolve(guest);
  run(10ms, proxy);
  EXPECT_EQ(resolver.find(guest), host_link(0));
  run(10s, proxy);
  EXPECT_EQ(resolver.find(guest), host_link(0));
  EXPECT_EQ(doubts, 0);
}

// A Linux host's entry for our address, which it uses all the time.
class LinuxEntry {
 public:
  void on_request_for_itself(size_t worker, Instant now) { update(worker, now); }
  void on_gratuitous(size_t worker, Instant now) {
    if (worker_) update(worker, now);
  }
  void on_overheard(size_t worker, Instant now) {
    if (worker_ && !is_locked(now)) update(worker, now);
  }
  void on_reply(size_t worker, Instant now, Duration reachable_time) {
    if (worker_ && worker_ != worker && is_locked(now)) return;
    update(worker, now);
    if (state_ != State::reachable) enter(State::reachable, now, reachable_time);
  }
  // Returns whether it sends a unicast probe.
  bool advance(Instant now) {
    if (!worker_ || now < timer_) return false;
    if (state_ == State::reachable) {
      enter(State::delay, now, 5s);
      return false;
    }
    if (state_ == State::delay) enter(State::probe, now, 0s);
    timer_ = now + 1s;
    return true;
  }
  std::optional<size_t> worker() const { return worker_; }

 private:
  bool is_locked(Instant now) const { return now <= updated_ + 1s; }
  // The same address again does not renew the lock. A new one is stale, and with use `delay`.
  void update(size_t worker, Instant now) {
    if (std::exchange(worker_, worker) != worker) enter(State::delay, now, 5s);
  }
  void enter(State state, Instant now, Duration time) {
    state_ = state;
    updated_ = now;
    timer_ = now + time;
  }

  std::optional<size_t> worker_;
  State state_ = State::incomplete;
  Instant updated_;
  Instant timer_;
};

struct Conditions {
  size_t workers;
  double loss;  // of each frame that we send, at each receiver
};

class BusyPeers : public testing::TestWithParam<Conditions>, public Interface {
 protected:
  static constexpr int steps_per_second = 50;  // the engine's tick

  BusyPeers() : Interface(LinkType::infiniband, Family::ipv4, GetParam().workers) {
    all_in_use = true;
  }

  uint32_t add_peer() {
    peers_.emplace_back();
    return uint32_t(peers_.size() - 1);
  }

  // New peers are wanted at random times, ten a second on average.
  void step(bool resolves) {
    now += Duration(1s) / steps_per_second;
    for (int trial = 0; resolves && trial < 20; ++trial) {
      if (happens(10.0 / steps_per_second / 20)) resolve(host(add_peer()));
    }
    for (uint32_t number = 0; number < peers_.size(); ++number) {
      if (peers_[number].advance(now)) host_asks(number);
    }
    resolver.advance(now);
    while (!sent.empty()) {
      for (const Sent& frame : take_sent()) deliver(frame);
    }
  }

  // The furthest that a worker's number of peers is from the mean, as a fraction of it.
  double unevenness() const {
    std::vector<double> shares(GetParam().workers);
    for (const LinuxEntry& peer : peers_) {
      if (const auto worker = peer.worker()) ++shares.at(*worker);
    }
    const double mean = std::accumulate(shares.begin(), shares.end(), 0.0) / double(shares.size());
    const auto [least, most] = std::ranges::minmax(shares);
    return std::max(most - mean, mean - least) / mean;
  }

  int broadcasts = 0;
  int probes = 0;
  int gratuitous = 0;

 private:
  bool happens(double chance) { return double(dice_()) < chance * double(std::mt19937::max()); }

  void deliver(const Sent& frame) {
    const size_t worker = uint32_t(std::get<IpoibAddress>(frame.link.value()).qpn) % 0x100;
    if (!frame.to) {
      ++broadcasts;
      for (uint32_t number = 0; number < peers_.size(); ++number) deliver(frame, worker, number);
      return;
    }
    probes += int(frame.kind == Kind::request);
    gratuitous += int(frame.kind == Kind::announcement);
    deliver(frame, worker, uint32_t(std::get<IpoibAddress>(*frame.to).gid.guid()) - 0x1000);
  }

  void deliver(const Sent& frame, size_t worker, uint32_t number) {
    if (happens(GetParam().loss)) return;
    LinuxEntry& peer = peers_.at(number);
    if (frame.kind == Kind::answer) {
      peer.on_reply(worker, now, 15s + 1ms * int(dice_() % 30000));
    } else if (frame.kind == Kind::announcement) {
      peer.on_gratuitous(worker, now);
    } else if (frame.target == host(number)) {
      peer.on_request_for_itself(worker, now);
      host_answers(number);
    } else {
      peer.on_overheard(worker, now);
    }
  }

  std::vector<LinuxEntry> peers_;
  std::mt19937 dice_{1};
};
INSTANTIATE_TEST_SUITE_P(Simulation, BusyPeers,
                         testing::Values(Conditions{2, 0}, Conditions{8, 0}, Conditions{8, 0.005}));

TEST_P(BusyPeers, StayWithinAFifthOfEvenWhileTenAreResolvedEachSecond) {
  for (int count = 0; count < 2000; ++count) host_asks(add_peer());
  for (int count = 0; count < 2 * steps_per_second; ++count) step(false);

  // The first request after a quiet time finds no entry locked.
  while (broadcasts == 0) step(true);
  const Instant first_request = now;
  while (unevenness() > 0.2 && now < first_request + 1s) step(true);
  const Duration recovery = now - first_request;
  EXPECT_LE(recovery, 300ms);

  constexpr int seconds = 15;
  broadcasts = probes = gratuitous = 0;
  double worst = 0;
  for (int count = 0; count < seconds * steps_per_second; ++count) {
    step(true);
    worst = std::max(worst, unevenness());
  }
  EXPECT_LE(worst, 0.2);
  EXPECT_GE(table.size(), 2000U + 9 * seconds);
  EXPECT_TRUE(failures.empty());
  EXPECT_LE(gratuitous, 5000 * seconds);
  std::cout << fmt::format(
      "even after {} ms, then at worst {:.1f}% off; a second: {} broadcasts, {} probes, {} "
      "gratuitous ARPs\n",
      recovery / 1ms, 100 * worst, broadcasts / seconds, probes / seconds, gratuitous / seconds);
}

}  // namespace
}  // namespace ipoib::neighbour
