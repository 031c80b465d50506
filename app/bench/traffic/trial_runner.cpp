#include "bench/traffic/trial_runner.hpp"

#include <algorithm>
#include <map>
#include "device/ring_depth.hpp"

namespace ipoib::bench {
namespace {

// After the last packet that was due: for the last burst, and then for duplicates.
constexpr Duration settling_time = 20ms;

// A stream's state on every worker.
struct Traffic : Pinned {
  Traffic(const Stream& of, const TrialPlan& plan, unsigned workers, uint16_t trial)
      : stream(of), packet(of.source, of.destination, plan.frame_size, trial) {
    const unsigned sender_count = std::min(workers, plan.flows);
    const double flow_rate = plan.rate / double(plan.streams.size() * plan.flows);
    for (unsigned i = 0; i < sender_count; ++i) {
      const unsigned first = plan.flows * i / sender_count;
      const unsigned count = plan.flows * (i + 1) / sender_count - first;
      senders.emplace_back(packet, Pacer(flow_rate * count, plan.length, burst_size), first, count);
    }
    for (unsigned i = 0; i < workers; ++i)
      receivers.emplace_back(packet, plan.flows, of.to->interface().id(), of.from == of.to);
  }

  uint64_t split_flows() const {
    uint64_t count = 0;
    for (size_t flow = 0; flow < receivers.front().flows.size(); ++flow) {
      const auto saw_it = [flow](const Receiver& one) { return one.flows[flow].is_used(); };
      if (std::ranges::count_if(receivers, saw_it) > 1) ++count;
    }
    return count;
  }

  const Stream& stream;
  TestPacket packet;
  std::deque<Sender> senders;
  std::deque<Receiver> receivers;
};

class RunningTrial : Pinned {
 public:
  RunningTrial(Rig& rig, const TrialPlan& plan)
      : rig_(rig), plan_(plan), sinks_(rig.workers().size()) {
    for (const Stream& stream : plan.streams) {
      traffic_.emplace_back(stream, plan, rig.workers().size(),
                            uint16_t(rig.engine().context().random()));
      for (size_t i = 0; i < sinks_.size(); ++i) sinks_[i].add(traffic_.back().receivers[i]);
    }
    for (const Drop reason : send_drops) earlier_drops_[reason] = rig.engine().dropped(reason);
    for (const Drop reason : receive_drops) earlier_drops_[reason] = rig.engine().dropped(reason);
    // Every worker listens before any sends.
    assign(/*sending=*/false, /*receiving=*/true);
    start_ = Clock::now();
    assign(/*sending=*/true, /*receiving=*/true);
  }
  ~RunningTrial() { assign(/*sending=*/false, /*receiving=*/false); }

  TrialOutcome finish(const TrialWatcher& watcher) {
    const auto watch = [&] {
      watcher(Clock::now() - start_, received());
      return false;
    };
    rig_.run_until(after(start_, plan_.length + settling_time), watch);
    assign(/*sending=*/false, /*receiving=*/true);
    rig_.run_until(after(Clock::now(), plan_.drain), [this] {
      return received() + dropped(send_drops) + dropped(receive_drops) >= generated();
    });
    rig_.run_until(Clock::now() + settling_time, watch);
    assign(/*sending=*/false, /*receiving=*/false);
    return outcome();
  }

 private:
  static Instant after(Instant start, Seconds time) {
    return start + std::chrono::duration_cast<Duration>(time);
  }

  void assign(bool sending, bool receiving) {
    rig_.workers().run_on_all([&](Worker& worker) {
      const size_t i = worker.index();
      worker.forwarder().set_stage(receiving ? &sinks_[i] : nullptr);
      for (Traffic& each : traffic_) {
        const bool sends = sending && i < each.senders.size();
        each.stream.from->queues()[i].send_from(
            sends ? &each.senders[i] : nullptr, start_,
            {&worker.egress(), &rig_.engine().context().tables().neighbours, each.stream.next_hop});
        each.stream.to->queues()[i].receive_into(receiving ? &each.receivers[i] : nullptr);
      }
    });
  }

  uint64_t generated() const {
    uint64_t count = 0;
    for (const Traffic& each : traffic_) {
      for (const Sender& sender : each.senders) count += sender.generated();
    }
    return count;
  }

  uint64_t received() const {
    uint64_t count = 0;
    for (const Traffic& each : traffic_) {
      for (const Receiver& receiver : each.receivers) count += receiver.received.value();
    }
    return count;
  }

  uint64_t dropped(std::span<const Drop> reasons) const {
    uint64_t count = 0;
    for (const Drop reason : reasons)
      count += rig_.engine().dropped(reason) - earlier_drops_.at(reason);
    return count;
  }

  std::string drop_reasons() const {
    std::string names;
    for (const auto& [reason, earlier] : earlier_drops_) {
      if (rig_.engine().dropped(reason) == earlier) continue;
      names.append(names.empty() ? "" : ", ").append(name_of(reason));
    }
    return names;
  }

  TrialOutcome outcome() const {
    Trial trial{.offered = plan_.rate,
                .received = received(),
                .send_drops =
                    std::min(dropped(send_drops), generated() - std::min(generated(), received())),
                .receive_drops = dropped(receive_drops),
                .own_drop_reasons = drop_reasons()};
    trial.sent = generated() - trial.send_drops;
    // A receive queue is topped up in batches, so it is seldom quite full.
    const uint64_t safe_backlog = least_receive_depth * 3 / 4;
    Histogram latency;
    Seconds length = plan_.length;
    for (const Traffic& each : traffic_) {
      trial.split_flows += each.split_flows();
      const bool drops_silently = each.stream.to->interface().link_type() == LinkType::infiniband;
      for (const Receiver& receiver : each.receivers) {
        trial.reordered += receiver.reordered;
        trial.duplicates += receiver.duplicates;
        trial.corrupt += receiver.corrupt;
        trial.receiver_overrun |= drops_silently && receiver.longest_backlog >= safe_backlog;
        latency.merge(receiver.latency);
        // Packets that a deep queue delivers after the trial ends did not arrive at the sending
        // rate.
        length = std::max<Seconds>(length, receiver.last_arrival - receiver.first_arrival);
      }
    }
    trial.seconds = plan_.length.count();
    trial.arrival_seconds = length.count();
    return {trial, latency.summary()};
  }

  Rig& rig_;
  const TrialPlan& plan_;
  std::deque<Traffic> traffic_;
  std::vector<Sink> sinks_;  // by worker
  std::map<Drop, uint64_t> earlier_drops_;
  Instant start_;
};

}  // namespace

TrialOutcome run_trial(Rig& rig, const TrialPlan& plan, const TrialWatcher& watcher) {
  return RunningTrial(rig, plan).finish(watcher);
}

}  // namespace ipoib::bench
