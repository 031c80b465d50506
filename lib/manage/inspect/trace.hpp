#pragma once

#include <deque>

#include "control/engine.hpp"
#include "manage/api/server.hpp"
#include "manage/inspect/arguments.hpp"
#include "manage/inspect/selection.hpp"

namespace ipoib::inspect {

// Follows the next packets, and tells one client of each. Every worker has room for all of them.
class Trace : Pinned {
 public:
  // Throws Error.
  Trace(Engine& engine, api::Call& call, const std::string& interface, Arguments& rest);

  // On the worker, as for a Tap.
  TraceRecord* follow(size_t worker, const rte_mbuf* packet, bool from_host) noexcept;
  void arrived(size_t worker) noexcept;
  // On the control core. False once it is over.
  bool advance(Engine& engine);
  // Once it is over, for the client, who need not wait until it is destroyed.
  void hang_up() { stream_.reset(); }

 private:
  struct Share {
    std::vector<TraceRecord> traces;
    std::vector<uint32_t> numbers;  // of each, among those of all workers
    std::atomic<size_t> complete{0};
    size_t told = 0;
  };

  uint32_t count_;
  Instant deadline_;
  Selection selection_;
  std::unique_ptr<api::Stream> stream_;
  std::deque<Share> shares_;
  std::atomic<uint32_t> begun_{0};
  uint32_t told_ = 0;
};

}  // namespace ipoib::inspect
