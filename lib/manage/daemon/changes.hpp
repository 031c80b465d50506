#pragma once

#include <future>
#include <list>
#include <memory>
#include <optional>

#include "base/handle.hpp"
#include "base/time.hpp"
#include "manage/api/protocol.hpp"

namespace ipoib {

// A reload or a restart. It takes many rounds of the control core, and does nothing before its
// turn.
class Change : Pinned {
 public:
  virtual ~Change() = default;
  // Gives the result once it has ended. Throws Error if it is refused.
  virtual std::optional<api::Json> advance() = 0;
};

// Makes changes one after another, whether a client, a signal or an application asks for them.
class Changes : Pinned {
 public:
  Changes();
  ~Changes();

  // The queue is bounded by its callers: each has one change at most.
  std::future<api::Json> add(std::unique_ptr<Change> change);
  void advance();
  bool is_idle() const;

 private:
  struct Queued;
  std::list<Queued> queue_;
};

template <typename T>
bool is_ready(const std::future<T>& future) {
  return future.valid() && future.wait_for(0s) == std::future_status::ready;
}

}  // namespace ipoib
