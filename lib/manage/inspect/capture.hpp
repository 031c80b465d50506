#pragma once

#include <deque>

#include "manage/api/server.hpp"
#include "manage/inspect/arguments.hpp"
#include "manage/inspect/record_ring.hpp"
#include "manage/inspect/selection.hpp"

namespace ipoib::inspect {

// Copies packets from the workers to one client. What the client is too slow for is counted.
class Capture : Pinned {
 public:
  static constexpr size_t bytes_for_each_worker = size_t{4} << 20;

  // Throws Error.
  Capture(const Topology& topology, size_t workers, api::Call& call, const std::string& interface,
          Arguments& rest);

  // For the file's header.
  api::Json description() const;
  // On the worker.
  void see(size_t worker, InterfaceId interface, Tap::Direction direction,
           const rte_mbuf* packet) noexcept;
  // On the control core. False once the client has gone.
  bool advance(const Topology& topology);
  void hang_up() { stream_.reset(); }

 private:
  struct Share {
    RecordRing ring{bytes_for_each_worker};
    Counter missed;
  };

  void gather();

  LinkType link_;
  uint32_t snaplen_;
  Selection selection_;
  std::unique_ptr<api::Stream> stream_;
  std::deque<Share> shares_;
  std::string unsent_;
  uint64_t reported_missed_ = 0;
};

}  // namespace ipoib::inspect
