#include "datapath/workers.hpp"

#include <rte_launch.h>
#include <rte_lcore.h>
#include <sys/prctl.h>

#include <thread>

#include "base/error.hpp"

namespace ipoib {
namespace {

// By default a thread's timers may be 50 microseconds late, which is longer than some rings last.
void reduce_timer_slack() { prctl(PR_SET_TIMERSLACK, 1000); }

}  // namespace

Workers::Workers(const Settings& settings, Tables& tables)
    : application_(settings.application), inline_(settings.lcores.empty()), bell_(inline_) {
  for (size_t i = 0; i < settings.count(); ++i) {
    handoff_rings_.push_back(
        create_handoff_ring(int(rte_lcore_to_socket_id(settings.lcore_of(i)))));
  }
  for (size_t i = 0; i < settings.count(); ++i) {
    members_.push_back(std::make_unique<Member>(*this, i, settings.lcore_of(i), tables));
  }
  if (inline_ && application_ == nullptr) reduce_timer_slack();
  if (inline_) return;
  for (const auto& member : members_) {
    member->running.store(true);
    if (rte_eal_remote_launch(work, member.get(), member->lcore) == 0) continue;
    member->running.store(false);
    stop();
    throw Error("lcore {} is busy: give the engine lcores of its own", member->lcore);
  }
}

unsigned Workers::Settings::lcore_of(size_t worker) const {
  return lcores.empty() ? rte_get_main_lcore() : lcores[worker];
}

int Workers::work(void* member) {
  Member& self = *static_cast<Member*>(member);
  reduce_timer_slack();
  while (self.running.load() && !self.workers.stopping_.load(std::memory_order_relaxed)) {
    self.workers.turn_or_sleep(self.worker.index());
  }
  self.running.store(false);
  return 0;
}

Workers::Round Workers::turn_or_sleep(size_t index, int also, Duration limit) noexcept {
  Member& member = *members_[index];
  // Apart, since GCC would pass even an empty optional through the stack, and stall on it.
  if (member.worker.turn()) [[likely]] {
    member.meter.after_turn(/*worked=*/true);
    return {};
  }
  const std::optional<Duration> idle = member.meter.after_turn(/*worked=*/false);
  if (!idle || poll_constantly_.load(std::memory_order_relaxed)) return {};
  const Worker::Awakening awakening = member.worker.sleep(*idle, also, limit);
  member.meter.after_turn(awakening.worked);
  return {!awakening.worked, awakening.by_other};
}

bool Workers::turn() {
  bool worked = false;
  for (const auto& member : members_) worked |= member->worker.turn();
  return worked;
}

void Workers::await(Worker& worker) const {
  while (!worker.is_done()) {
    if (inline_) {
      worker.turn();
    } else {
      std::this_thread::sleep_for(10us);
    }
  }
}

void Workers::run_on(size_t index, const Worker::Task& task) {
  if (application_ != nullptr) return application_->run_on((*this)[index], task);
  (*this)[index].assign(task);
  await((*this)[index]);
}

void Workers::run_on_all(const Worker::Task& task) {
  if (application_ != nullptr) {
    for (const auto& member : members_) application_->run_on(member->worker, task);
    return;
  }
  for (const auto& member : members_) member->worker.assign(task);
  for (const auto& member : members_) await(member->worker);
}

void Workers::poll(size_t index, Queue& queue) {
  run_on(index, [&](Worker& worker) {
    application_ != nullptr ? application_->set_queue(index, &queue)
                            : worker.poll(queue, /*is_host=*/false);
  });
}

void Workers::stop_polling(size_t index, const Queue& queue) {
  run_on(index, [&](Worker& worker) {
    application_ != nullptr ? application_->set_queue(index, nullptr) : worker.stop_polling(queue);
  });
}

void Workers::stop() {
  stopping_.store(true);
  for (const auto& member : members_) member->worker.wake();
  for (const auto& member : members_) {
    while (member->running.load()) std::this_thread::sleep_for(100us);
    if (!inline_) rte_eal_wait_lcore(member->lcore);
  }
  inline_ = true;
  for (const auto& member : members_) member->worker.discard_queued();
}

}  // namespace ipoib
