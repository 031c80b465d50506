#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "base/handle.hpp"
#include "base/time.hpp"

namespace ipoib {

// Delivers messages in order, on a thread of its own, to a reader that may stop reading. When it is
// full, the oldest make room. Any thread may use it.
class Spool : Pinned {
 public:
  // May block. `lost` is how many messages were dropped just before this one. It must own what it
  // uses, since a blocked call outlives the spool.
  using Deliver = std::function<void(const std::string& message, uint64_t lost)>;

  Spool(size_t most_bytes, Deliver deliver);
  // Drops what is left.
  ~Spool();

  // Returns whether all earlier messages had been delivered.
  bool add(std::string message);
  // Returns whether all was delivered in time.
  bool flush(Duration patience);

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::string> messages;
    size_t bytes = 0;
    uint64_t lost = 0;
    bool is_delivering = false;
    bool is_closed = false;

    bool is_idle() const { return messages.empty() && !is_delivering; }
    std::string take();
    void run(const Deliver& deliver);
  };

  size_t most_bytes_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace ipoib
