#include "libmlx5/adapters.hpp"

#include <map>

#include "infiniband/soft/soft_hca.hpp"
#include "infiniband/verbs/verbs_hca.hpp"
#include "libmlx5/mock_kernel.hpp"

namespace ipoib::libmlx5 {
namespace {

using namespace hca;

// It hands out libmlx5's objects, each of which has a twin in the fabric.
class Adapter final : public Hca {
 public:
  explicit Adapter(std::unique_ptr<Hca> port)
      : kernel_(MockKernel::install()),
        port_(std::move(port)),
        device_(static_cast<soft::SoftHca&>(*port_)),
        verbs_(verbs::open_port_without_mads({.device = device_name})) {}

  const Identity& identity() const noexcept override { return port_->identity(); }
  const Limits& limits() const noexcept override { return verbs_->limits(); }
  PortStatus query_port() override { return port_->query_port(); }

  Owned<ibv_mr> register_memory(void* start, size_t length) override {
    Owned<ibv_mr> twin = port_->register_memory(start, length);
    kernel_.next_number = twin->lkey;
    return pair(verbs_->register_memory(start, length), std::move(twin));
  }
  Owned<ibv_pd> create_domain() override {
    return pair(verbs_->create_domain(), port_->create_domain());
  }
  // The mock kernel has no completion channels.
  bool take_completion_event(ibv_cq& /*cq*/) noexcept override { return false; }
  Owned<ibv_cq> create_cq(ibv_pd& domain, uint32_t depth, bool /*has_events*/) override {
    Owned<ibv_cq> cq =
        pair(verbs_->create_cq(domain, depth), port_->create_cq(twin_of(domain), depth));
    device_.use_ring(twin_of(*cq), kernel_.cq);
    return cq;
  }
  Owned<ibv_srq> create_srq(ibv_pd& domain, uint32_t depth, uint32_t segments) override {
    Owned<ibv_srq> srq = pair(verbs_->create_srq(domain, depth, segments),
                              port_->create_srq(twin_of(domain), depth, segments));
    device_.use_ring(twin_of(*srq), kernel_.srq);
    return srq;
  }
  Owned<ibv_qp> create_qp(ibv_pd& domain, ibv_qp_init_attr& attributes) override {
    ibv_qp_init_attr of_twin = attributes;
    of_twin.send_cq = &twin_of(*attributes.send_cq);
    of_twin.recv_cq = &twin_of(*attributes.recv_cq);
    of_twin.srq = &twin_of(*attributes.srq);
    Owned<ibv_qp> twin = port_->create_qp(twin_of(domain), of_twin);
    kernel_.next_number = twin->qp_num;
    Owned<ibv_qp> qp = pair(verbs_->create_qp(domain, attributes), std::move(twin));
    device_.use_ring(twin_of(*qp), kernel_.sq, kernel_.user_index);
    return qp;
  }
  void modify_qp(ibv_qp& qp, ibv_qp_attr attributes, int mask) override {
    port_->modify_qp(twin_of(qp), attributes, mask);
    verbs_->modify_qp(qp, attributes, mask);
  }
  ibv_qp_state query_qp_state(ibv_qp& qp) override { return port_->query_qp_state(twin_of(qp)); }
  Owned<ibv_ah> create_ah(ibv_ah_attr attributes) override { return verbs_->create_ah(attributes); }
  Rings* rings() noexcept override { return verbs_->rings(); }
  void attach(ibv_qp& qp, const Gid& mgid, Lid mlid) override {
    port_->attach(twin_of(qp), mgid, mlid);
  }
  void detach(ibv_qp& qp, const Gid& mgid, Lid mlid) noexcept override {
    port_->detach(twin_of(qp), mgid, mlid);
  }

  std::vector<int> descriptors() const override { return port_->descriptors(); }
  std::optional<Event> next_event() noexcept override { return port_->next_event(); }
  void send_mad(const MadPeer& to, const Mad& mad) noexcept override { port_->send_mad(to, mad); }
  std::optional<ReceivedMad> receive_mad() noexcept override { return port_->receive_mad(); }
  bool claim_sa_reports() noexcept override { return port_->claim_sa_reports(); }
  bool claim_cm() noexcept override { return port_->claim_cm(); }

 private:
  struct Pair {
    std::shared_ptr<void> real;
    std::shared_ptr<void> twin;  // goes first, since it reads the other's memory
  };

  template <typename T>
  Owned<T> pair(Owned<T> real, Owned<T> twin) {
    T* const object = real.get();
    pairs_.emplace(object, Pair{std::move(real), std::move(twin)});
    return {object, Destroy{this}};
  }
  template <typename T>
  T& twin_of(T& real) {
    return *static_cast<T*>(pairs_.at(&real).twin.get());
  }

  void destroy(ibv_mr* mr) noexcept override { pairs_.erase(mr); }
  void destroy(ibv_pd* domain) noexcept override { pairs_.erase(domain); }
  void destroy(ibv_cq* cq) noexcept override { pairs_.erase(cq); }
  void destroy(ibv_srq* srq) noexcept override { pairs_.erase(srq); }
  void destroy(ibv_qp* qp) noexcept override { pairs_.erase(qp); }
  void destroy(ibv_ah* /*of libmlx5 alone*/) noexcept override {}

  MockKernel& kernel_;
  std::unique_ptr<Hca> port_;
  soft::SoftHca& device_;
  std::unique_ptr<Hca> verbs_;
  std::map<const void*, Pair> pairs_;
};

}  // namespace

std::unique_ptr<hca::Hca> Adapters::open(const hca::Identity& port) {
  return std::make_unique<Adapter>(fabric_.open(port));
}

}  // namespace ipoib::libmlx5
