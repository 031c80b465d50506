#include "control/link/hca_queues.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace ipoib {
namespace {

// Each takes three firmware commands, during which the control core serves nothing else.
constexpr size_t qps_destroyed_per_step = 16;

}  // namespace

HcaQueues::Member::Member(HcaQueues& owner, size_t index)
    : workers(owner.workers_),
      worker(index),
      queue(owner.make_queue(owner.setup_for(index))),
      reaper({owner.hca_, owner.events_, owner.handles_, workers, index, *queue,
              owner.supplies_[index].depths}) {
  workers.poll(worker, *queue);
}

HcaQueues::Member::~Member() { workers.stop_polling(worker, *queue); }

HcaQueues::HcaQueues(Workers& workers, Pools& pools, Rcu& rcu, const InfinibandDriver& driver,
                     hca::Hca& hca, std::vector<QueueSupply> supplies, QueueStyle style)
    : workers_(workers),
      pools_(pools),
      driver_(driver),
      hca_(hca),
      supplies_(std::move(supplies)),
      style_(style),
      memory_(hca),
      handles_(hca, style.backend, rcu),
      events_(hca),
      members_(workers.size()),
      pool_watch_(pools, [this] { register_pools(); }) {
  register_pools();
  for (size_t worker = 0; worker < size(); ++worker) open(worker);
}

IpoibQueue::Setup HcaQueues::setup_for(size_t worker) const {
  const QueueSupply& supply = supplies_[worker];
  return {.context = {supply.pool, &workers_[worker].drops()},
          .reserve = supply.reserve,
          .addresses = handles_.table(),
          .memory = memory_.ranges(),
          .depths = supply.depths,
          .style = style_};
}

void HcaQueues::open(size_t worker) {
  if (!members_[worker]) members_[worker] = std::make_unique<Member>(*this, worker);
  add_connected_ring(worker);
}

void HcaQueues::register_pools() {
  std::vector<rte_mempool*> pools = pools_.memory();
  for (const QueueSupply& supply : supplies_) pools.push_back(supply.pool);
  bool changed = memory_.keep_only(pools);
  for (rte_mempool* pool : pools) changed |= memory_.add(*pool);
  if (!changed) return;
  for (size_t worker = 0; worker < size(); ++worker) {
    if (queue(worker) == nullptr) continue;
    std::vector<KeyedRange> ranges = memory_.ranges();
    workers_.run_on(worker, [&](Worker&) { queue(worker)->exchange_memory(ranges); });
  }
}

void HcaQueues::enable_connections(const Pools::Lease& lease) {
  connected_lease_ = &lease;
  for (size_t worker = 0; worker < size(); ++worker) add_connected_ring(worker);
}

void HcaQueues::add_connected_ring(size_t worker) {
  IpoibQueue* target = queue(worker);
  if (connected_lease_ == nullptr || target == nullptr || target->takes_connections()) return;
  rte_mempool* pool = connected_lease_->pool_of(worker);
  target->prepare_connections(pool, memory_.ranges());
  workers_.run_on(worker, [&](Worker&) { target->adopt_connections(); });
}

void HcaQueues::remove_closed() {
  for (const auto& member : members_) {
    if (member) member->reaper.remove_closed();
  }
}

void HcaQueues::advance(Instant now) {
  for (const auto& member : members_) {
    if (member) member->reaper.advance(now, std::max<size_t>(qps_destroyed_per_step / size(), 1));
  }
  handles_.collect();
}

HcaQueues::Pair::Pair(HcaQueues& queues, size_t worker, InterfaceId interface, ibv_qp_type type)
    : queues_(queues), worker_(worker) {
  IpoibQueue* queue = queues.queue(worker);
  if (queue == nullptr || queue->is_broken()) {
    throw Error("the completion queues of worker {} are being replaced", worker);
  }
  if (type == IBV_QPT_RC && reaper().backlog() >= IpoibQueue::max_queue_pairs) {
    throw Error("worker {} has {} QPs that are yet to be destroyed", worker, reaper().backlog());
  }
  size_t& pairs = queues.members_[worker]->pairs;
  if (pairs == IpoibQueue::max_queue_pairs) {
    throw Error("worker {} has {} QPs, which is its limit", worker, pairs);
  }
  pair_ = queue->create_qp(interface, type);
  ++pairs;
  reaper().remove_closed();  // or its table might be full
  queues.workers_.post(worker, nullptr, [queue, &pair = *pair_](Worker&) { queue->add(pair); });
  if (pair_->is_datagram()) queues.handles_.watch(*pair_);
}

// Thousands of connections may close in one step, so those share one request to the worker.
HcaQueues::Pair::~Pair() {
  const bool is_datagram = pair_->is_datagram();
  --queues_.members_[worker_]->pairs;
  reaper().close(std::move(pair_));
  if (is_datagram) reaper().remove_closed();
}

void HcaQueues::Pair::allow_sending(QueuePair::Sending sending) {
  queues_.workers_.post(worker_, &pair_->sending,
                        [&pair = *pair_, sending](Worker&) { pair.sending = sending; });
}

void HcaQueues::Pair::set_siblings(std::vector<Qpn> siblings) {
  queues_.workers_.post(
      worker_, &pair_->siblings,
      [&pair = *pair_, qpns = std::move(siblings)](Worker&) mutable { pair.siblings.swap(qpns); });
}

bool HcaQueues::Pair::reset(Instant now) {
  if (!reset_) {
    allow_sending({});
    reset_.emplace();
  }
  if (!reaper().reset(*pair_, *reset_, now)) return false;
  reset_.reset();
  return true;
}

}  // namespace ipoib
