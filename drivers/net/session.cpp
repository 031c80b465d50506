#include "net/session.hpp"

#include <rte_lcore.h>

#include <random>

#include "base/error.hpp"
#include "fabric/refusal.hpp"

namespace ipoib::net {
namespace {

constexpr Duration tick = 10ms;
constexpr Duration short_tick = 1ms;
// These are the application's buffers, and it has not allowed for many.
constexpr unsigned most_held_buffers = 512;

CoreSettings core_settings(const Session::Settings& settings, Lanes& lanes) {
  CoreSettings core{.seed = std::random_device()()};
  core.crew.inline_workers = settings.supplies.size();
  core.crew.application = &lanes;
  core.allowance.held = most_held_buffers;
  for (const QueueSupply& supply : settings.supplies) {
    core.depths.datagram_receives =
        std::max(core.depths.datagram_receives, supply.depths.datagram_receives);
  }
  return core;
}

}  // namespace

Session::Session(Settings settings, Adapters& adapters, PortState& state)
    : settings_(std::move(settings)),
      adapters_(adapters),
      state_(state),
      bell_watch_(loop_, state.station.bell.fd(), [this] { state_.station.bell.clear(); }),
      core_(loop_, core_settings(settings_, state.lanes), Clock::now()) {
  try {
    start_lanes();
    // By GUID, since a device may have come back under another name.
    hca::Provider& devices = adapters.provider();
    port_.emplace(core_, devices, devices.find({to_string(settings_.port.port_guid)}));
    port_->borrow(settings_.supplies);
    port_->want_queues(settings_.queues);
    port_->start();
    config::InfinibandInterface partition;
    partition.name = settings_.name;
    partition.pkey = settings_.pkey;
    interface_.emplace(core_, partition, std::vector{&*port_},
                       Interface::Placement{only_interface, nullptr});
    switchboard_.emplace(core_, *interface_, state_, settings_.receive_queues);
    start_thread();
  } catch (...) {
    stop();
    throw;
  }
}

void Session::start_lanes() {
  const size_t count = settings_.supplies.size();
  for (size_t index = 0; index < count; ++index) {
    std::vector<rte_mempool*> pools{settings_.supplies[index].pool};
    for (const QueueSupply& supply : settings_.supplies) {
      if (std::ranges::count(pools, supply.pool) == 0) pools.push_back(supply.pool);
    }
    Lane& lane = state_.lanes[index];
    const size_t next = index + settings_.receive_queues;
    lane.rx.next.store(next < count ? &state_.lanes[next].rx : nullptr);
    const std::lock_guard sending(lane.tx.gate);
    lane.tx.start({&core_.crew[index], &core_.tables, std::move(pools)});
  }
}

void Session::start_thread() {
  const auto body = [](void* session) -> void* {
    static_cast<Session*>(session)->run();
    return nullptr;
  };
  pthread_t thread{};
  const std::string name = fmt::format("ipoib-ctl-{}", state_.station.port_id);
  const int error = rte_ctrl_thread_create(&thread, name.c_str(), nullptr, body, this);
  if (error != 0) throw Error("cannot start the control thread: {}", error_text(-error));
  thread_ = thread;
}

void Session::stop() noexcept {
  if (stopping_.exchange(true)) return;
  if (thread_) {
    state_.station.bell.ring();
    pthread_join(*thread_, nullptr);
  }
  state_.station.is_up.store(false);
  switchboard_.reset();
  interface_.reset();
  port_.reset();
  for (size_t index = 0; index < core_.crew.size(); ++index) {
    Lane& lane = state_.lanes[index];
    const std::lock_guard receiving(lane.rx.gate);
    const std::lock_guard sending(lane.tx.gate);
    lane.rx.discard_mail();
    lane.tx.stop();
  }
  core_.crew.stop();
}

void Session::run() noexcept {
  while (!stopping_.load()) {
    Duration patience = tick;
    try {
      patience = step();
    } catch (const std::exception& error) {
      error_log_.warn(core_.now, "{}: {}", settings_.name, error.what());
    }
    loop_.run_once(patience);
  }
}

// Returns how long the next step can wait.
Duration Session::step() {
  core_.now = Clock::now();
  state_.station.bell.answer();
  std::vector<Qpn> receiving;
  if (interface_->is_up()) {
    const std::vector<Qpn>& qpns = interface_->link()->qps.qpns();
    receiving.assign(qpns.begin(), qpns.begin() + ptrdiff_t(settings_.receive_queues));
  }
  adapters_.advance(core_.now, port_->identity(), receiving);
  port_->advance();
  interface_->advance();
  follow_link();
  const bool has_mail = switchboard_->read_mail();
  switchboard_->advance();
  core_.held.advance(core_.now);
  core_.tables.epochs.collect();
  bool has_packets = false;
  for (size_t index = 0; index < core_.crew.size(); ++index) {
    has_packets |= state_.lanes[index].tx.tend();
  }
  if (has_mail) return {};
  return has_packets ? short_tick : tick;
}

void Session::follow_link() {
  LinkStatus link;
  if (interface_->is_up()) link = {true, port_->status().megabits_per_second, interface_->mtu()};
  if (std::exchange(link_, link) == link) return;
  state_.station.is_up.store(link.is_up);
  if (const uint16_t mtu = state_.station.mtu.load(); link.is_up && mtu > link.mtu) {
    log::warning("{}: {}", settings_.name, fabric::explain_small_group(link.mtu, mtu));
  }
  settings_.on_link(link);
}

}  // namespace ipoib::net
