#pragma once

#include <memory>

#include "bench/cost/gateway.hpp"
#include "bench/cost/side.hpp"

namespace ipoib::bench::cost {

// The routers. They are the device behind a net_model port.
class EthernetSide final : public Side {
 public:
  EthernetSide(Gateway& gateway, const Workload& workload);
  ~EthernetSide() override;

  // Nothing here answers a probe, so call it every second or so.
  void announce_routers();
  // The router takes a new MAC, and announces it.
  void change_mac(uint32_t router);

  uint32_t step(size_t worker, uint32_t count) override;
  void play(std::span<const Label> labels, bool in_a_loop) override;
  void stop() override { play({}, false); }
  uint64_t generated() const override;
  void sample(uint32_t one_in) override;
  uint64_t delivered() const override;
  std::vector<Label> check_samples() override;

 private:
  struct WorkerQueue;

  void announce(uint32_t router, bool as_request);
  void announce(Family family, uint32_t router, bool as_request);
  Label check(Bytes frame, size_t length) const;

  Gateway& gateway_;
  const Workload& workload_;
  MacAddress gateway_mac_;
  std::vector<MacAddress> macs_;
  std::vector<std::unique_ptr<WorkerQueue>> queues_;  // by worker
  std::vector<size_t> receivers_;                     // the workers that have a queue
};

}  // namespace ipoib::bench::cost
