#include "control/link/hca_queues.hpp"

#include <thread>

#include "base/error.hpp"
#include "device/infiniband/qp_states.hpp"

namespace ipoib {

HcaQueues::Member::Member(HcaQueues& owner, size_t index)
    : workers(owner.workers_), worker(index), queue(owner.make_queue(owner.setup_for(index))) {
  workers.poll(worker, *queue);
}

HcaQueues::Member::~Member() { workers.stop_polling(worker, *queue); }

HcaQueues::HcaQueues(Workers& workers, const Pools& pools, Rcu& rcu, const InfinibandDriver& driver,
                     hca::Hca& hca, std::vector<QueueSupply> supplies, QueueStyle style)
    : workers_(workers),
      pools_(pools),
      driver_(driver),
      hca_(hca),
      supplies_(std::move(supplies)),
      style_(style),
      memory_(hca),
      handles_(hca, style.backend, rcu),
      members_(workers.size()) {
  register_new_pools();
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

void HcaQueues::register_new_pools() {
  bool added = false;
  for (rte_mempool* pool : pools_.all()) added |= memory_.add(*pool);
  for (const QueueSupply& supply : supplies_) added |= memory_.add(*supply.pool);
  if (!added) return;
  for (size_t worker = 0; worker < size(); ++worker) {
    if (queue(worker) == nullptr) continue;
    std::vector<KeyedRange> ranges = memory_.ranges();
    workers_.run_on(worker, [&](Worker&) { queue(worker)->exchange_memory(ranges); });
  }
}

void HcaQueues::enable_connections(const Pools::Lease& lease) {
  connected_lease_ = &lease;
  register_new_pools();
  for (size_t worker = 0; worker < size(); ++worker) add_connected_ring(worker);
}

void HcaQueues::add_connected_ring(size_t worker) {
  IpoibQueue* target = queue(worker);
  if (connected_lease_ == nullptr || target == nullptr || target->takes_connections()) return;
  rte_mempool* pool = connected_lease_->pool_of(worker);
  target->prepare_connections(pool, memory_.ranges());
  workers_.run_on(worker, [&](Worker&) { target->adopt_connections(); });
}

void HcaQueues::read_events() {
  while (const std::optional<hca::Event> event = hca_.next_event()) {
    if (event->type == IBV_EVENT_QP_LAST_WQE_REACHED) done_receiving_.insert(event->qpn);
    events_.push_back(*event);
  }
}

std::optional<hca::Event> HcaQueues::next_event() {
  if (events_.empty()) read_events();
  if (events_.empty()) return std::nullopt;
  const hca::Event event = events_.front();
  events_.pop_front();
  return event;
}

// LAST_WQE_REACHED takes microseconds. An HCA that never raises it must not block the control core.
void HcaQueues::await_last_receive(Qpn qpn) {
  for (int tries = 0; tries < 100; ++tries) {
    read_events();
    if (done_receiving_.contains(qpn)) return;
    std::this_thread::sleep_for(100us);
  }
}

HcaQueues::Pair::Pair(HcaQueues& queues, size_t worker, InterfaceId interface, ibv_qp_type type)
    : queues_(queues), worker_(worker) {
  IpoibQueue* queue = queues.queue(worker);
  if (queue == nullptr || queue->is_broken()) {
    throw Error("the completion queues of worker {} are being replaced", worker);
  }
  pair_ = queue->create_qp(interface, type);
  bool added = false;
  queues.workers_.run_on(worker, [&](Worker&) { added = queue->add(*pair_); });
  if (pair_->is_datagram()) queues.handles_.watch(*pair_);
  if (added) return;
  queues.handles_.unwatch(*pair_);
  throw Error("worker {} has {} QPs, which is its limit", worker, IpoibQueue::max_queue_pairs);
}

HcaQueues::Pair::~Pair() {
  flush_and_pause();
  queues_.handles_.unwatch(*pair_);
  // The HCA may read the send buffers until the QP is destroyed.
  pair_->destroy_verbs();
  resume(/*keep=*/false);
}

void HcaQueues::Pair::allow_sending(QueuePair::Sending sending) {
  queues_.workers_.run_on(worker_, [&](Worker&) { pair_->sending = sending; });
}

void HcaQueues::Pair::set_siblings(std::vector<Qpn> siblings) {
  queues_.workers_.run_on(worker_, [&](Worker&) { pair_->siblings.swap(siblings); });
}

void HcaQueues::Pair::reset() {
  flush_and_pause();
  try {
    move_qp(queues_.hca_, pair_->verbs(), IBV_QPS_RESET);
  } catch (const Error&) {
    queues_.workers_.run_on(worker_, [&](Worker&) { queues_.queue(worker_)->set_paused(false); });
    throw;
  }
  resume(/*keep=*/true);
}

// A reset discards the QP's completions, and with them the only word of which SRQ entries it used.
// So it is first made to stop receiving, and the worker takes all that it has received.
void HcaQueues::Pair::flush_and_pause() {
  IpoibQueue& queue = *queues_.queue(worker_);
  stop_sending();
  try {
    if (queues_.hca_.query_qp_state(pair_->verbs()) != IBV_QPS_RESET) {
      move_qp(queues_.hca_, pair_->verbs(), IBV_QPS_ERR);
      if (!queue.is_broken()) queues_.await_last_receive(pair_->qpn());
    }
  } catch (const Error&) {
    queue.mark_broken();
  }
  const IpoibDepths& depths = queues_.supplies_[worker_].depths;
  // Under a flood the CQ is never empty, but by then this many turns have passed the QP's share.
  unsigned turns_left = (depths.datagram_receives + depths.connected_receives) / burst_size + 2;
  queues_.workers_.run_on(worker_, [](Worker&) {});
  for (bool paused = false; !paused;) {
    queues_.workers_.run_on(worker_, [&](Worker&) {
      paused = queue.is_drained() || --turns_left == 0;
      queue.set_paused(paused);
    });
  }
}

void HcaQueues::Pair::resume(bool keep) {
  IpoibQueue& queue = *queues_.queue(worker_);
  queues_.workers_.run_on(worker_, [&](Worker&) {
    queue.reclaim(*pair_);
    if (!keep) queue.remove(*pair_);
    queue.set_paused(false);
  });
  queues_.read_events();
  queues_.done_receiving_.erase(pair_->qpn());
  std::erase_if(queues_.events_,
                [&](const hca::Event& event) { return event.qpn == pair_->qpn(); });
}

}  // namespace ipoib
