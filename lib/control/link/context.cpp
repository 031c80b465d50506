#include "control/link/context.hpp"

#include <rte_lcore.h>

namespace ipoib {
namespace {

std::vector<int> worker_sockets(const Workers::Settings& workers) {
  std::vector<int> sockets;
  sockets.reserve(workers.count());
  for (size_t i = 0; i < workers.count(); ++i) {
    sockets.push_back(int(rte_lcore_to_socket_id(workers.lcore_of(i))));
  }
  return sockets;
}

}  // namespace

Core::Core(EventLoop& event_loop, const CoreSettings& settings, Instant start)
    : loop(event_loop),
      now(start),
      depths(settings.depths),
      random(settings.seed),
      tables(settings.workers.count(), random()),
      pools(worker_sockets(settings.workers), settings.allowance),
      workers(settings.workers, tables),
      held(workers, drops, settings.allowance.held) {
  tables.now.store(start);
  if (settings.stage == nullptr) return;
  workers.run_on_all([&](Worker& worker) { worker.forwarder().set_stage(settings.stage); });
}

std::vector<QueueContext> Core::contexts_for(const Pools::Lease& lease) const {
  std::vector<QueueContext> contexts;
  contexts.reserve(workers.size());
  for (size_t i = 0; i < workers.size(); ++i) {
    contexts.push_back({lease.pool_of(i), &workers[i].drops(), pools.has_one_for_data()});
  }
  return contexts;
}

void Core::send(size_t worker, InterfaceId interface, EtherType type, Bytes payload, NextHop hop) {
  rte_mbuf* packet = make_packet(payload, pools.reserve());
  if (packet == nullptr) return drops.count(Drop::no_buffer);
  packet->packet_type = kind_of(type);
  Policer::expect_answer(tables, interface, type, payload);
  ++frames_sent;
  if (!workers[worker].rings().injections.try_push({packet, hop, interface})) {
    drops.drop(packet, Drop::control_queue_full);
  }
}

void Core::originate(InterfaceId interface, Bytes ip_packet, Injection::Action action) {
  // Not from the reserve: it may have to wait for ARP, which needs that.
  rte_mbuf* packet = make_packet(ip_packet, pools.general(0));
  if (packet == nullptr) return drops.count(Drop::no_buffer);
  ++frames_sent;
  packet->port = interface;
  packet->packet_type = (ip_packet[0] >> 4 == 4 ? kind_ipv4 : kind_ipv6) | kind_originated;
  if (!workers[0].rings().injections.try_push({packet, {}, interface, action})) {
    drops.drop(packet, Drop::control_queue_full);
  }
}

uint64_t Core::dropped(Drop reason) const {
  uint64_t total = drops[reason];
  for (size_t i = 0; i < workers.size(); ++i) total += workers[i].drops()[reason];
  return total;
}

PolledQueues::PolledQueues(Workers& workers, std::vector<Queue*> queues, unsigned first_worker,
                           bool is_host)
    : workers_(workers), queues_(std::move(queues)), first_worker_(first_worker) {
  workers_.run_on_all([&](Worker& worker) {
    const size_t index = index_for(worker.index());
    if (index < queues_.size()) worker.poll(*queues_[index], is_host);
  });
}

PolledQueues::~PolledQueues() {
  workers_.run_on_all([this](Worker& worker) {
    for (const Queue* queue : queues_) worker.stop_polling(*queue);
  });
}

size_t PolledQueues::index_for(size_t worker) const noexcept {
  return (worker + workers_.size() - first_worker_) % workers_.size();
}

Outlet PolledQueues::outlet_for(size_t worker) const noexcept {
  const size_t index = index_for(worker) % queues_.size();
  return {queues_[index], uint16_t((first_worker_ + index) % workers_.size())};
}

}  // namespace ipoib
