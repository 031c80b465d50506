#include "datapath/worker_tasks.hpp"

#include <utility>

namespace ipoib {

void WorkerTasks::add(const void* key, Worker::Task task) {
  if (key != nullptr) {
    std::erase_if(waiting_, [key](const auto& entry) {
      const Keyed* other = std::get_if<Keyed>(&entry);
      return other != nullptr && other->key == key;
    });
  }
  waiting_.emplace_back(Keyed{key, std::move(task)});
  advance();
}

bool WorkerTasks::inject(const Injection& injection) {
  if (is_empty() || advance()) return push(injection);
  if (waiting_injections_ == most_injections) return false;
  ++waiting_injections_;
  waiting_.emplace_back(injection);
  return true;
}

bool WorkerTasks::push(const Injection& injection) {
  const bool had_room = worker_.rings().injections.try_push(injection);
  worker_.wake();
  return had_room;
}

bool WorkerTasks::advance() {
  if (!worker_.is_done()) return false;
  assigned_.clear();
  for (; !waiting_.empty(); waiting_.pop_front()) {
    if (Keyed* next = std::get_if<Keyed>(&waiting_.front())) {
      assigned_.push_back(std::move(next->task));
    } else if (assigned_.empty() && push(std::get<Injection>(waiting_.front()))) {
      --waiting_injections_;
    } else {
      break;
    }
  }
  if (!assigned_.empty()) worker_.assign(run_assigned_);
  return is_empty();
}

}  // namespace ipoib
