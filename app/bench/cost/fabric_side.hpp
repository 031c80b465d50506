#pragma once

#include "bench/cost/gateway.hpp"
#include "bench/cost/side.hpp"

namespace ipoib::bench::cost {

// The peers, on the embedded fabric.
class FabricSide final : public Side {
 public:
  // Returns once the gateway knows every peer. `strangers` more hosts stay unknown to it.
  FabricSide(Gateway& gateway, const Workload& workload, uint32_t strangers);

  bool is_connected_to_all() const;
  // Has the gateway resolve the next stranger. False if none is left.
  bool introduce_stranger();

  uint32_t step(size_t worker, uint32_t count) override { return steppers_[worker](count); }
  void play(std::span<const Label> labels, bool in_a_loop) override;
  void stop() override;
  uint64_t generated() const override { return fabric_.counts(0).generated; }
  void sample(uint32_t one_in) override;
  uint64_t delivered() const override { return fabric_.counts(0).sunk; }
  std::vector<Label> check_samples() override;

 private:
  struct Peer {
    Lid lid;
    Qpn qpn;
    Qpn sends_to;
    size_t worker;
  };

  void resolve_peers();
  Qpn connect(uint32_t peer);
  Interface& interface_of(uint32_t peer) const { return *interfaces_[workload_.link_of(peer)]; }
  NextHop hop_to(Family family, uint32_t peer) const;
  bool is_resolved(uint32_t peer) const;
  void resolve(uint32_t peer) const;

  Gateway& gateway_;
  const Workload& workload_;
  hca::soft::Fabric& fabric_;
  std::vector<IpoibInterface*> interfaces_;
  std::vector<hca::soft::Fabric::Stepper> steppers_;  // by worker
  std::vector<Peer> peers_;
  std::vector<Qpn> playing_;
  uint32_t next_stranger_;
};

}  // namespace ipoib::bench::cost
