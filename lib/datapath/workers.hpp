#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "datapath/idle_meter.hpp"
#include "datapath/worker.hpp"
#include "datapath/worker_tasks.hpp"
#include "datapath/worker_watch.hpp"

namespace ipoib {

// The workers and their lcores, as the control core sees them.
class Workers : Pinned {
 public:
  // A program that polls the queues from lcores of its own, and may stop at any time. Its workers
  // poll nothing: it calls their frame_turn().
  class Application {
   public:
    // Does what a turn would, then runs the task while no lcore is using the worker's queue.
    virtual void run_on(Worker& worker, const Worker::Task& task) = 0;
    // Within a task. Null takes the queue away.
    virtual void set_queue(size_t worker, Queue* queue) noexcept = 0;

   protected:
    ~Application() = default;
  };

  struct Settings {
    // An lcore for each worker. With none, `inline_workers` of them run on the control core.
    std::vector<unsigned> lcores;
    unsigned inline_workers = 1;
    Application* application = nullptr;  // only with inline workers
    // Called again and again while run_on() or stop() waits for a stuck worker. It cannot end that
    // wait, other than by ending the process.
    std::function<void(size_t worker)> while_blocked;

    size_t count() const { return lcores.empty() ? inline_workers : lcores.size(); }
    unsigned lcore_of(size_t worker) const;
  };

  // The longest that post() and are_responsive() wait.
  static constexpr Duration patience = 10ms;

  // Starts the lcores.
  Workers(const Settings& settings, Tables& tables);
  ~Workers() { stop(); }

  size_t size() const { return members_.size(); }
  Worker& operator[](size_t index) const { return members_[index]->worker; }
  unsigned lcore_of(size_t index) const { return members_[index]->lcore; }
  IdleMeter& meter_of(size_t index) const { return members_[index]->meter; }
  ControlBell& bell() { return bell_; }

  bool is_inline() const { return inline_; }
  // One turn of each inline worker. Returns whether any had work.
  bool turn();
  // One turn of one worker on its own thread, and then a sleep if it has been idle. Returns whether
  // it slept, and whether `also` became readable meanwhile.
  struct Round {
    bool slept = false;
    bool woken_by_other = false;
  };
  Round turn_or_sleep(size_t index, int also = -1, Duration limit = Sleep::longest) noexcept;
  void set_constant_polling(bool constant) { poll_constantly_.store(constant); }

  // A worker takes tasks and injections in the order in which they were given.
  //
  // These two return whether the task has run. If not, the worker is late and runs it when it can,
  // so the task must own what it uses. A newer task with the same `key`, unless that is null, may
  // take its place. They do not wait for a worker that is late already.
  bool post(size_t index, const void* key, Worker::Task task);
  bool post_to_all(const void* key, const Worker::Task& task);
  // Calls of those two so far.
  uint64_t posts() const { return posts_; }
  // False if there is no room.
  bool inject(size_t index, const Injection& injection) {
    return members_[index]->tasks.inject(injection);
  }
  // Whether it has yet to run something that was posted.
  bool is_late(size_t index) const { return !members_[index]->tasks.is_empty(); }
  bool is_any_late() const;
  // In each step: notices stuck workers, and lets late ones catch up.
  void advance();

  // Whether it has lately made no turn for most of a second.
  bool is_stuck(size_t index) const { return members_[index]->watch.is_stuck(); }
  // The first that is.
  std::optional<size_t> stuck() const;
  // The worker itself or, if it is stuck, the next that is not.
  size_t stand_in_for(size_t index) const;
  // Of a stuck worker, for the log, `status` and `doctor`: the evidence, a colon and the remedy.
  std::string describe_stuck(size_t index) const;

  // Whether every worker has just run a task. Ask before the calls below, which wait without limit,
  // and if not, put them off to a later step.
  bool are_responsive();
  void run_on(size_t index, const Worker::Task& task);
  void run_on_all(const Worker::Task& task);
  // For a link's queue.
  void poll(size_t index, Queue& queue);
  void stop_polling(size_t index, const Queue& queue);
  // From here on the workers are inline.
  void stop();

 private:
  struct Member {
    Member(Workers& owner, unsigned index, unsigned on_lcore, Tables& tables)
        : workers(owner),
          lcore(on_lcore),
          worker(index, tables, owner.handoff_rings_, owner.bell_) {}

    Workers& workers;
    unsigned lcore;
    std::atomic<bool> running{false};
    IdleMeter meter;
    Worker worker;
    WorkerTasks tasks{worker};
    WorkerWatch watch;
  };

  static int work(void* member);
  bool catch_up(Member& member, Instant deadline) const;
  void await(Member& member);
  void keep_waiting_for(Member& member);
  void look_at(Member& member) const;

  Application* application_;
  std::function<void(size_t worker)> while_blocked_;
  bool inline_;
  uint64_t posts_ = 0;
  Instant pinged_at_;  // if are_responsive() has yet to see the answers
  std::atomic<bool> stopping_{false};
  std::atomic<bool> poll_constantly_{false};
  ControlBell bell_;
  std::vector<HandoffRing> handoff_rings_;
  std::vector<std::unique_ptr<Member>> members_;
};

}  // namespace ipoib
