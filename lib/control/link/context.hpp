#pragma once

#include <random>
#include <vector>

#include "base/event_loop.hpp"
#include "control/link/held_packets.hpp"
#include "control/link/pools.hpp"
#include "datapath/tables.hpp"
#include "datapath/workers.hpp"
#include "device/infiniband/ipoib_queue.hpp"

namespace ipoib {

struct CoreSettings {
  Workers::Settings workers;
  uint64_t seed = 1;
  IpoibDepths depths;
  Pools::Allowance allowance;
  Stage* stage = nullptr;  // must outlive the engine
};

// What every part of the control plane works with.
struct Core : Pinned {
  Core(EventLoop& event_loop, const CoreSettings& settings, Instant start);

  std::vector<QueueContext> contexts_for(const Pools::Lease& lease) const;
  // Has a worker send a frame of the control core's own making.
  void send(size_t worker, InterfaceId interface, EtherType type, Bytes payload, NextHop hop);
  // The same for an IP packet, whose next hop the worker finds.
  void originate(InterfaceId interface, Bytes ip_packet, Injection::Action action);
  // Of every thread.
  uint64_t dropped(Drop reason) const;

  EventLoop& loop;
  Instant now;
  IpoibDepths depths;
  std::mt19937_64 random;
  Drops drops;
  Tables tables;
  Pools pools;
  Workers workers;
  HeldPackets held;
  // A router that some route depends on has died or come back.
  bool routers_changed = false;
  bool addresses_changed = false;
  // Host interfaces are dormant, so that keepalived and routing daemons hand their traffic over.
  bool draining = false;
  uint64_t frames_sent = 0;  // by send() and originate()
};

// Has the workers poll the queues of an Ethernet or host port for as long as it lives.
class PolledQueues : Pinned {
 public:
  // Queue i belongs to worker (first_worker + i) % workers.
  PolledQueues(Workers& workers, std::vector<Queue*> queues, unsigned first_worker, bool is_host);
  ~PolledQueues();

  Outlet outlet_for(size_t worker) const noexcept;

 private:
  size_t index_for(size_t worker) const noexcept;

  Workers& workers_;
  std::vector<Queue*> queues_;
  unsigned first_worker_;
};

template <typename Port>
std::vector<Queue*> queues_of(Port& port) {
  std::vector<Queue*> queues;
  queues.reserve(port.queue_count());
  for (unsigned i = 0; i < port.queue_count(); ++i) queues.push_back(&port.queue(i));
  return queues;
}

}  // namespace ipoib
