// The rings of SoftHca, and who calls the device to serve them.
#include "infiniband/soft/generator.hpp"
#include "infiniband/soft/sender.hpp"
#include "infiniband/soft/soft_hca.hpp"

namespace ipoib::hca::soft {
namespace {

constexpr uint32_t cq_number = 0x4c1;  // for all, as each has a doorbell of its own

void on_poll(void* cq, unsigned count) noexcept { prepare_poll(*static_cast<Cq*>(cq), count); }

void on_arming(void* queue, unsigned /*count*/) noexcept {
  Cq& cq = *static_cast<Cq*>(queue);
  const std::lock_guard hold(cq.lock);
  const uint32_t request = be32toh(cq.memory.record()[1]);
  if (be64toh(std::exchange(cq.arm_doorbell, 0)) != (uint64_t{request} << 32 | cq_number) ||
      (cq.events && request >> 28 != cq.events->sequence())) {
    return device_of(cq).subnet.misuses.add("a CQ was armed with the wrong doorbell or sequence");
  }
  cq.arm(((cq.ring->produced() - request) & 0xffffff) != 0);
}

void on_doorbell(void* queue, unsigned /*count*/) noexcept {
  Qp& qp = *static_cast<Qp*>(queue);
  const std::lock_guard hold(qp.domain.gate);
  if (device_of(qp).port.spec.ignores_doorbells) return;
  const bool had_work = qp.ring->has_next();
  read_ring(qp);
  if (!qp.ring->take_doorbell() || !had_work) {
    device_of(qp).subnet.misuses.add("QP {:#x}: a doorbell is not for a new last WQE", qp.qp_num);
  }
}

}  // namespace

uint32_t step_domain(Domain& domain, uint32_t count) noexcept {
  const std::lock_guard hold(domain.gate);
  for (Qp* qp : domain.ring_senders) read_ring(*qp);
  uint32_t delivered = 0;
  for (Cq* cq : domain.cqs) {
    resume_sends(*cq);
    delivered += generate(*cq, count);
  }
  return delivered;
}

void SoftHca::step() {
  for (const auto& domain : domains_) step_domain(*domain, 0);
}

CqRing SoftHca::ring_of(ibv_cq& cq) {
  Cq& own_cq = static_cast<Cq&>(cq);
  CqRing ring = CqeWriter::lay_out(own_cq.memory, cq.cqe, port_.spec.cqe_size);
  if (!subnet_.is_stepped) ring.before_poll = {on_poll, &own_cq};
  ring.doorbell = &own_cq.arm_doorbell;
  ring.number = cq_number;
  ring.after_arming = {on_arming, &own_cq};
  use_ring(cq, ring);
  return ring;
}

SrqRing SoftHca::ring_of(ibv_srq& srq) {
  Srq& own_srq = static_cast<Srq&>(srq);
  const SrqRing ring =
      SrqReader::lay_out(own_srq.memory, own_srq.queue.depth, own_srq.queue.segments);
  use_ring(srq, ring);
  return ring;
}

SqRing SoftHca::ring_of(ibv_qp& qp) {
  Qp& own_qp = static_cast<Qp&>(qp);
  SqRing ring = SqReader::lay_out(own_qp.memory, own_qp.cap, !own_qp.is_reliable());
  ring.doorbell = &own_qp.domain.doorbell;
  if (!subnet_.is_stepped) ring.after_doorbell = {on_doorbell, &own_qp};
  use_ring(qp, ring, /*user_index=*/UINT32_MAX);
  return ring;
}

const mlx5_wqe_av& SoftHca::vector_of(ibv_ah& handle) { return static_cast<Ah&>(handle).vector; }

void SoftHca::use_ring(ibv_cq& cq, const CqRing& ring) {
  const Turn turn = enter();
  const Subnet::Freeze freeze(subnet_);
  static_cast<Cq&>(cq).ring.emplace(ring);
}

void SoftHca::use_ring(ibv_srq& srq, const SrqRing& ring) {
  const Turn turn = enter();
  const Subnet::Freeze freeze(subnet_);
  static_cast<Srq&>(srq).queue.ring.emplace(ring, port_.spec.reorders_receives,
                                            subnet_.dice.next());
}

void SoftHca::use_ring(ibv_qp& qp, const SqRing& ring, uint32_t user_index) {
  const Turn turn = enter();
  const Subnet::Freeze freeze(subnet_);
  Qp& own_qp = static_cast<Qp&>(qp);
  own_qp.ring.emplace(ring, own_qp.qpn(), !own_qp.is_reliable());
  own_qp.user_index = user_index;
  own_qp.domain.ring_senders.push_back(&own_qp);
}

}  // namespace ipoib::hca::soft
