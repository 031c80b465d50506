#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "device/infiniband/hca.hpp"
#include "infiniband/soft/mad_network.hpp"
#include "infiniband/soft/queues.hpp"

namespace ipoib::hca::soft {

Identity identity_of(const Port& port);
PortStatus status_of(const Subnet& subnet, const Port& port);

// Carries out what has been posted to the domain's rings, and delivers up to `count` datagrams to
// each CQ that has a source. Returns how many it delivered.
uint32_t step_domain(Domain& domain, uint32_t count) noexcept;

// One opening of a port of the embedded fabric.
class SoftHca final : public Hca, private Rings {
 public:
  SoftHca(Subnet& subnet, Port& port, MadNetwork& network);
  ~SoftHca() override;

  const Identity& identity() const noexcept override { return identity_; }
  const Limits& limits() const noexcept override;
  PortStatus query_port() override;

  Owned<ibv_mr> register_memory(void* start, size_t length) override;
  Owned<ibv_pd> create_domain() override;
  Owned<ibv_cq> create_cq(ibv_pd& domain, uint32_t depth, bool has_events) override;
  bool take_completion_event(ibv_cq& cq) noexcept override;
  Owned<ibv_srq> create_srq(ibv_pd& domain, uint32_t depth, uint32_t segments) override;
  Owned<ibv_qp> create_qp(ibv_pd& domain, ibv_qp_init_attr& attributes) override;
  void modify_qp(ibv_qp& qp, ibv_qp_attr attributes, int mask) override;
  ibv_qp_state query_qp_state(ibv_qp& qp) override;
  Owned<ibv_ah> create_ah(ibv_ah_attr attributes) override;
  Rings* rings() noexcept override { return port_.spec.has_rings ? this : nullptr; }
  void attach(ibv_qp& qp, const Gid& mgid, Lid mlid) override;
  void detach(ibv_qp& qp, const Gid& mgid, Lid mlid) noexcept override;

  std::vector<int> descriptors() const override { return device_.bell.descriptors(); }
  std::optional<Event> next_event() noexcept override;

  void send_mad(const MadPeer& to, const Mad& mad) noexcept override;
  std::optional<ReceivedMad> receive_mad() noexcept override;
  bool claim_sa_reports() noexcept override;
  bool claim_cm() noexcept override;

  // The fabric's side.
  void raise(ibv_event_type port_event);
  void deliver(const ReceivedMad& mad);
  // The upper half of its requests' TIDs.
  uint32_t agent() const { return agent_; }
  void note_work_done() { device_.bell.lower(Bell::fabric_work); }
  void vanish();
  void add_resources(Resources& total);
  void step();

  // The device serves the queue by a ring that someone else has made, such as libmlx5.
  void use_ring(ibv_cq& cq, const CqRing& ring);
  void use_ring(ibv_srq& srq, const SrqRing& ring);
  void use_ring(ibv_qp& qp, const SqRing& ring, uint32_t user_index);

 private:
  using Turn = std::unique_lock<std::recursive_mutex>;

  CqRing ring_of(ibv_cq& cq) override;
  SrqRing ring_of(ibv_srq& srq) override;
  SqRing ring_of(ibv_qp& qp) override;
  const mlx5_wqe_av& vector_of(ibv_ah& handle) override;

  void destroy(ibv_mr* mr) noexcept override;
  void destroy(ibv_pd* domain) noexcept override;
  void destroy(ibv_cq* cq) noexcept override;
  void destroy(ibv_srq* srq) noexcept override;
  void destroy(ibv_qp* qp) noexcept override;
  void destroy(ibv_ah* ah) noexcept override;

  // Takes the control thread's lock, and throws if the device has vanished.
  Turn enter();
  template <typename T>
  Owned<T> own(T* object) {
    return {object, Destroy{this}};
  }
  Domain& checked_domain(ibv_pd& domain);
  void check_qp_attributes(const ibv_qp_init_attr& attributes);
  bool is_still_used(uint32_t users, const char* what) noexcept;
  bool has_pending_send(const ibv_ah* ah) const noexcept;
  // Returns how many attachments it still had.
  size_t unplug(Qp& qp) noexcept;
  void leave_port() noexcept;
  bool claim(SoftHca*& owner, bool kernel_owns_it) noexcept;
  void collect_queue_events();

  Device device_;
  Subnet& subnet_;
  Port& port_;
  MadNetwork& network_;
  Identity identity_;
  uint32_t agent_;

  std::map<uint32_t, ibv_mr> mrs_;  // by key
  std::vector<std::unique_ptr<Domain>> domains_;
  std::vector<std::unique_ptr<Cq>> cqs_;
  std::vector<std::unique_ptr<Srq>> srqs_;
  std::map<Qpn, Qp> qps_;
  std::vector<const Qp*> datagram_qps_;
  std::deque<Ah> ahs_;
  std::deque<Ah*> dead_ahs_;
  std::deque<Event> events_;
  std::deque<ReceivedMad> mads_;
};

}  // namespace ipoib::hca::soft
