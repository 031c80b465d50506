#pragma once

#include <deque>
#include <variant>
#include <vector>

#include "datapath/worker.hpp"

namespace ipoib {

// The tasks that a worker has yet to run, and the injections that must follow them. For the control
// core, which also destroys the tasks.
class WorkerTasks : Pinned {
 public:
  // Few enough that a stuck worker leaves buffers in the reserve pool.
  static constexpr size_t most_injections = 256;

  explicit WorkerTasks(Worker& worker) : worker_(worker) {}

  // Takes the place of a waiting task with the same key, unless that is null.
  void add(const void* key, Worker::Task task);
  // False if there is no room.
  bool inject(const Injection& injection);
  // Hands on what the worker is ready for, without waiting. Returns is_empty().
  bool advance();
  bool is_empty() const { return assigned_.empty() && waiting_.empty(); }

 private:
  struct Keyed {
    const void* key;
    Worker::Task task;
  };

  bool push(const Injection& injection);

  Worker& worker_;
  std::vector<Worker::Task> assigned_;  // the worker's, until it is done
  const Worker::Task run_assigned_ = [this](Worker& worker) {
    for (const Worker::Task& task : assigned_) task(worker);
  };
  std::deque<std::variant<Keyed, Injection>> waiting_;
  size_t waiting_injections_ = 0;
};

}  // namespace ipoib
