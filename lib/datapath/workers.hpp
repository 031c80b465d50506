#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "datapath/idle_meter.hpp"
#include "datapath/worker.hpp"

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

    size_t count() const { return lcores.empty() ? inline_workers : lcores.size(); }
    unsigned lcore_of(size_t worker) const;
  };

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

  // Both wait until the task has run, which is after everything injected earlier was sent.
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
  };

  static int work(void* member);
  void await(Worker& worker) const;

  Application* application_;
  bool inline_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> poll_constantly_{false};
  ControlBell bell_;
  std::vector<HandoffRing> handoff_rings_;
  std::vector<std::unique_ptr<Member>> members_;
};

}  // namespace ipoib
