#pragma once

#include <rte_ring.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>

#include "base/counter.hpp"
#include "base/spsc_ring.hpp"
#include "datapath/flows/changes.hpp"
#include "datapath/flows/summary.hpp"
#include "linux/netfilter/judgement.hpp"
#include "protocol/wire/cookie.hpp"

// What passes between a worker's leases and other threads.
namespace ipoib::flows {

using netfilter::FlowClass;

// On which flows may be leased, and for how long. The control core replaces it whole.
struct Terms {
  // By FlowClass: conntrack's shortest timeout for a running flow.
  std::array<Duration, netfilter::flow_classes.size()> timeouts{};
  // By the tuples on the way into Linux and out. Workers call it.
  std::function<bool(FlowClass, const Tuple& before, const Tuple& after)> allows;
};

// What came back down for an inquiry, from the worker that took it to the one that asked.
struct alignas(4) Answer {
  std::optional<Summary> packet;
  Cookie cookie;
  uint32_t neighbour = 0;  // 0 if a lease cannot reach its next hop
  uint16_t incarnation = 0;
  InterfaceId out = 0;
};

// From any worker to one.
class AnswerRing {
 public:
  static constexpr unsigned capacity = 4096;

  AnswerRing();

  bool push(const Answer& answer) noexcept;
  unsigned size() const noexcept { return rte_ring_count(ring_.get()); }
  bool pop(Answer& answer) noexcept;

 private:
  Handle<rte_ring, std::free> ring_;
};

// For the control core to make a TCP entry liberal.
struct Request {
  enum class Kind : uint8_t {
    prepare,  // for a lease
    close,    // for a FIN or RST, which also ends the lease of `reverse`
    retire,   // after a lease. It gets no notice.
  };

  Kind kind{};
  InterfaceId in = 0;
  Tuple tuple;
  InterfaceId out = 0;
  Tuple reverse;
};

struct Notice {
  enum class Kind : uint8_t {
    done,  // these two answer a request
    failed,
    closed,     // the other direction has
    destroyed,  // its conntrack entry is. This one is for any interface.
  };

  Kind kind{};
  InterfaceId in = 0;
  Tuple tuple;
};

struct Mailbox {
  AnswerRing answers;
  SpscRing<Request, 4096> requests;
  SpscRing<Notice, 4096> notices;
  SpscRing<Change, 4> changes;
};

// One worker's. They outlive its leases.
struct alignas(64) LeaseCounters {
  std::atomic<uint32_t> tracked{0};  // directions in the tables
  std::atomic<uint32_t> leased{0};
  Counter packets;
  Counter granted;
  Counter renewed;
  Counter unanswered;  // fences and copies
  // Each time that a limit has kept a flow from a lease, or from a renewal.
  Counter table_full;
  Counter tickets_out;
  Counter queue_full;
};

}  // namespace ipoib::flows
