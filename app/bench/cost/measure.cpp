#include "bench/cost/measure.hpp"

#include <deque>
#include <numeric>
#include <thread>

#include "base/error.hpp"
#include "bench/cost/bare_scan.hpp"
#include "bench/cost/ethernet_side.hpp"
#include "bench/cost/fabric_side.hpp"
#include "bench/cost/rules.hpp"
#include "bench/cost/sections.hpp"
#include "bench/cost/source_rules.hpp"

namespace ipoib::bench::cost {
namespace {

constexpr Duration warm_up = 50ms;
// Primes, so that the samples visit every flow. Each connection counts for itself.
constexpr uint32_t sample_one_datagram_in = 16'381;
constexpr uint32_t sample_one_message_in = 1021;
constexpr unsigned kinds_of_change = 4;

uint32_t strangers_for(const Workload& workload, const Plan& plan) {
  const Duration total = plan.directions.size() * (plan.rounds + 1) * (plan.duration + warm_up);
  return std::min<uint64_t>(total * plan.changes_per_second / 1s / kinds_of_change,
                            hca::soft::most_hosts - workload.shape().peers);
}

class Bench {
 public:
  Bench(const Workload& workload, const Plan& plan)
      : workload_(workload),
        plan_(plan),
        gateway_(workload, plan.interposer),
        fabric_(gateway_, workload, strangers_for(workload, plan)),
        ethernet_(gateway_, workload) {
    for (size_t worker = 0; worker < gateway_.workers().size(); ++worker) {
      sections_.emplace_back(gateway_, worker, workload,
                             std::array<Side*, 2>{&fabric_, &ethernet_});
    }
    if (workload.shape().connected) open_connections();
    if (workload.shape().multicast) await_election();
    if (workload.shape().payloads == 0) return;
    drain(ethernet_);
    fill_buffers_at_random(gateway_);
  }

  Result run(Direction direction);

 private:
  void open_connections();
  void await_election();
  void set_overload(bool is_on);
  void await_leases(Side& from);
  void attend(Instant now);
  uint64_t check_order(Side& from, Side& to);
  Round run_for(Duration duration, const Side& to);
  Round run_on_leases(const Side& from, const Side& to);
  void compare(Side& from, const Side& to, Result& result);
  void drain(Side& from);
  void change_something(Direction direction);
  void toggle_route(Direction direction);
  std::map<std::string, uint64_t> drops();

  const Workload& workload_;
  const Plan& plan_;
  Gateway gateway_;
  std::unique_ptr<SourceRules> source_rules_ =
      workload_.shape().by_source ? std::make_unique<SourceRules>(gateway_, workload_) : nullptr;
  FabricSide fabric_;
  EthernetSide ethernet_;
  std::deque<Sections> sections_;
  std::vector<config::Rule> rules_ = rules_for(workload_);
  uint64_t changes_ = 0;
  Instant announced_;
};

// Only traffic makes the gateway connect.
void Bench::open_connections() {
  fabric_.sample(UINT32_MAX);
  ethernet_.play(workload_.cycle(), /*in_a_loop=*/true);
  gateway_.await("connections to the peers", [this] { return fabric_.is_connected_to_all(); });
  drain(ethernet_);
  for (size_t worker = 0; worker < gateway_.workers().size(); ++worker) {
    auto& waiting = gateway_.workers()[worker].rings().waiting_packets;
    gateway_.await("the first packets to leave", [&] { return waiting.front() == nullptr; });
  }
  drain(ethernet_);
}

void Bench::await_election() {
  const MulticastProxy& proxy = gateway_.engine().services().multicast_proxies().front();
  gateway_.await("the multicast proxy to become the querier", [&] {
    return proxy.routes().load()->elected.at(size_t(workload_.families()[0])).any();
  });
}

void Bench::set_overload(bool is_on) {
  gateway_.workers().run_on_all(
      [&](Worker& worker) { sections_[worker.index()].set_overload(is_on); });
}

// Under the whole load, of which Linux can take only a small part.
void Bench::await_leases(Side& from) {
  const uint64_t window = std::max<uint64_t>(2 * workload_.flows().size(), 500'000);
  const auto leased = [&] {
    return gateway_.engine().leases().total(&flows::LeaseCounters::packets);
  };
  for (const Instant deadline = Clock::now() + 5min; Clock::now() < deadline;) {
    const uint64_t generated = from.generated();
    const uint64_t before = leased();
    gateway_.await("packets", [&] {
      attend(Clock::now());
      return from.generated() >= generated + window;
    });
    const uint64_t offered = from.generated() - generated;
    if (leased() - before >= offered - (offered / 2000)) return;
  }
  throw Error("gave up waiting for leases");
}

void Bench::attend(Instant now) {
  if (now - announced_ < 500ms) return;
  announced_ = now;
  ethernet_.announce_routers();
}

Result Bench::run(Direction direction) {
  const bool from_fabric = direction == Direction::ib_to_ethernet;
  Side& from = from_fabric ? static_cast<Side&>(fabric_) : ethernet_;
  Side& to = from_fabric ? static_cast<Side&>(ethernet_) : fabric_;
  Result result{.direction = direction, .checked_for_order = check_order(from, to)};

  const uint64_t generated = from.generated();
  const uint64_t delivered = to.delivered();
  std::map<std::string, uint64_t> dropped = drops();
  const bool over_connections = workload_.shape().connected && !from_fabric;
  const uint32_t one_in = over_connections ? sample_one_message_in : sample_one_datagram_in;
  const uint64_t queues = over_connections ? workload_.shape().peers : gateway_.workers().size();
  to.sample(one_in);
  from.play(workload_.cycle(), /*in_a_loop=*/true);
  const bool has_leases = workload_.shape().leased_flows != 0;
  if (has_leases) {
    set_overload(true);
    await_leases(from);
    set_overload(false);
    dropped = drops();
  }
  run_for(warm_up, to);
  gateway_.await("a sample", [&] { return to.delivered() - delivered >= one_in * queues; });
  while (result.rounds.size() < plan_.rounds) {
    if (has_leases) {
      result.rounds.push_back(run_on_leases(from, to));
    } else if (rules_.empty()) {
      result.rounds.push_back(run_for(plan_.duration, to));
    } else {
      compare(from, to, result);
    }
  }
  drain(from);

  // Until the flows had their leases, most packets were shed.
  if (!has_leases) result.lost = (from.generated() - generated) - (to.delivered() - delivered);
  for (const auto& [reason, count] : drops()) {
    if (has_leases) result.lost += count - dropped.at(reason);
    if (result.lost != 0 && count != dropped.at(reason))
      result.drops[reason] = count - dropped.at(reason);
  }
  result.checked = to.check_samples().size();
  if (result.checked == 0) throw Error("no packet was sampled");
  if (gateway_.fabric().misuse_count() != 0) throw Error("{}", gateway_.fabric().misuses().at(0));
  return result;
}

// Samples cannot show order, so here every packet is checked. Returns how many.
uint64_t Bench::check_order(Side& from, Side& to) {
  constexpr uint32_t flows = 256;
  std::vector<Label> labels(Side::most_samples / 2);
  std::array<uint32_t, flows> next{};
  for (uint32_t i = 0; i < labels.size(); ++i) {
    const uint32_t flow = i / 2 % flows;
    labels[i] = {flow, next[flow]++};
  }

  to.sample(1);
  // In parts, as a worker that hands packets to another may be far quicker than it.
  for (size_t at = 0; at < labels.size(); at += handoff_ring_size) {
    const uint64_t wanted = to.delivered() + handoff_ring_size;
    from.play(std::span(labels).subspan(at, handoff_ring_size), /*in_a_loop=*/false);
    gateway_.await("packets to cross the gateway", [&] { return to.delivered() >= wanted; });
    drain(from);
  }
  next.fill(0);
  const std::vector<Label> arrived = to.check_samples();
  for (const Label label : arrived) {
    if (label.number != next.at(label.flow)++) throw Error("flow {} was reordered", label.flow);
  }
  if (arrived.size() != labels.size()) {
    throw Error("{} packets arrived of {}", arrived.size(), labels.size());
  }
  return arrived.size();
}

Round Bench::run_for(Duration duration, const Side& to) {
  const Direction direction = &to == &ethernet_ ? directions[0] : directions[1];
  Workers& workers = gateway_.workers();
  std::vector<uint64_t> generated(workers.size());
  workers.run_on_all([&](Worker& worker) {
    sections_[worker.index()].stopwatch().clear();
    generated[worker.index()] = worker.packets();
  });
  const Instant start = Clock::now();
  const auto renewed = [&] {
    return gateway_.engine().leases().total(&flows::LeaseCounters::renewed);
  };
  const uint64_t renewals = renewed();
  uint64_t changes = 0;
  const auto has_sample = [&] {
    std::atomic<bool> found = false;
    workers.run_on_all([&](Worker& worker) {
      if (sections_[worker.index()].stopwatch().samples() != 0) found = true;
    });
    return found.load();
  };
  for (Instant now = start; now < start + duration || (!has_sample() && now < start + 60s);
       now = Clock::now()) {
    attend(now);
    const bool is_due = changes < uint64_t((now - start) * plan_.changes_per_second / 1s);
    if (is_due) {
      change_something(direction);
      ++changes;
    }
    gateway_.step(is_due ? 0ms : plan_.changes_per_second != 0 ? 1ms : 10ms);
  }
  std::vector<double> nanoseconds(workers.size());
  workers.run_on_all([&](Worker& worker) {
    Stopwatch& stopwatch = sections_[worker.index()].stopwatch();
    // A median would leave out the renewals.
    nanoseconds[worker.index()] =
        workload_.shape().leased_flows != 0 ? stopwatch.all_nanoseconds() : stopwatch.nanoseconds();
    generated[worker.index()] = worker.packets() - generated[worker.index()];
  });
  return {std::reduce(generated.begin(), generated.end()),
          Duration(int64_t(std::reduce(nanoseconds.begin(), nanoseconds.end()))),
          Clock::now() - start, changes, renewed() - renewals};
}

// Renewals come by the clock, which also runs while the device models do. So their cost is taken as
// a share of the time, which a worker with real devices would lose too. It is what a round costs
// beyond one in which the engine's clock stands still, as it may for 0.2 s, and no lease falls due.
Round Bench::run_on_leases(const Side& from, const Side& to) {
  Round round = run_for(plan_.duration, to);
  const auto let_pass = [&](uint64_t packets) {
    const uint64_t end = from.generated() + packets;
    while (from.generated() < end) std::this_thread::sleep_for(5ms);
  };
  Workers& workers = gateway_.workers();
  let_pass(workload_.flows().size());
  workers.run_on_all([&](Worker& worker) { sections_[worker.index()].stopwatch().clear(); });
  const uint64_t before = from.generated();
  let_pass(200'000);
  std::vector<double> nanoseconds(workers.size());
  workers.run_on_all([&](Worker& worker) {
    nanoseconds[worker.index()] = sections_[worker.index()].stopwatch().nanoseconds();
  });
  const double forwarding = std::reduce(nanoseconds.begin(), nanoseconds.end()) /
                            double(from.generated() - before) * double(round.delivered);
  const double renewing = std::max(0.0, double(round.worker_time.count()) - forwarding);
  const double share = renewing / double(round.elapsed.count()) / double(workers.size());
  round.worker_time = Duration(int64_t(forwarding / (1 - share)));
  return round;
}

void Bench::compare(Side& from, const Side& to, Result& result) {
  const auto run_with = [&](const std::vector<config::Rule>& rules) {
    drain(from);
    config::Config config = gateway_.engine().configuration();
    config.rules = rules;
    gateway_.engine().reload(config);
    from.play(workload_.cycle(), /*in_a_loop=*/true);
    run_for(warm_up, to);
    return run_for(plan_.duration, to);
  };
  result.rounds.push_back(run_with(rules_));
  result.ns_without_rules.push_back(run_with({}).nanoseconds_per_packet());
  if (workload_.shape().payloads == 0) return;
  const std::vector<Bytes> payloads = payloads_in_transit(gateway_, workload_);
  drain(from);
  result.ns_of_bare_scan.push_back(
      bare_scan_nanoseconds(gateway_, workload_, payloads, plan_.duration));
}

// What waits in a ring takes a turn for each burst, and may then be handed to a second worker.
void Bench::drain(Side& from) {
  from.stop();
  for (int turn = 0; turn < 16; ++turn) gateway_.workers().run_on_all([](Worker&) {});
}

// Half are routes, a quarter are new peers, and the rest are routers with a new MAC.
void Bench::change_something(Direction direction) {
  const uint64_t kind = changes_++ % kinds_of_change;
  if (kind % 2 == 0) return toggle_route(direction);
  if (kind == 1 && fabric_.introduce_stranger()) return;
  ethernet_.change_mac(changes_ / kinds_of_change % workload_.routers());
}

// Adds a host route for a flow's destination, by the next hop that it has already, or removes it.
void Bench::toggle_route(Direction direction) {
  config::Config config = gateway_.engine().configuration();
  const auto& flow = workload_.flows()[changes_ / kinds_of_change % workload_.flows().size()];
  if (config.routes.size() > workload_.shape().routes * workload_.families().size()) {
    config.routes.pop_back();
  } else if (direction == Direction::ib_to_ethernet) {
    const IpAddress host = workload_.remote_of(flow);
    config.routes.push_back(
        workload_.route_by(IpPrefix::host(host), workload_.router_of(flow.route)));
  } else {
    const IpAddress peer = workload_.peer_of(flow);
    config.routes.push_back(
        {IpPrefix::host(peer), {{Workload::infiniband_name(workload_.link_of(flow.peer)), peer}}});
  }
  gateway_.engine().reload(config);
}

std::map<std::string, uint64_t> Bench::drops() {
  std::map<std::string, uint64_t> counts;
  for (size_t reason = 0; reason < drop_reason_count; ++reason) {
    counts.emplace(ipoib::name_of(Drop(reason)), gateway_.engine().dropped(Drop(reason)));
  }
  return counts;
}

}  // namespace

Round Result::median() const {
  std::vector<Round> sorted = rounds;
  std::ranges::sort(sorted, {}, &Round::nanoseconds_per_packet);
  return sorted[sorted.size() / 2];
}

std::vector<Result> measure(const Workload& workload, const Plan& plan) {
  Bench bench(workload, plan);
  std::vector<Result> results;
  results.reserve(plan.directions.size());
  for (const Direction direction : plan.directions) results.push_back(bench.run(direction));
  return results;
}

}  // namespace ipoib::bench::cost
