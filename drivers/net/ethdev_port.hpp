#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "net/session.hpp"

namespace ipoib::net {

// One net_ipoib port, from probe to close. Calls that can fail throw Error.
class EthdevPort : Pinned {
 public:
  static constexpr uint16_t least_descriptors = 64;
  static constexpr uint16_t most_descriptors = 8192;
  static constexpr uint16_t default_descriptors = 512;
  static constexpr uint16_t largest_mtu = largest_link_mtu - sizeof(IpoibHeader);

  struct QueueSettings {
    rte_mempool* pool = nullptr;
    uint16_t receives = 0;
    uint16_t sends = least_descriptors;
  };

  EthdevPort(std::string name, const Arguments& arguments);

  const hca::Identity& identity() const { return identity_; }
  PortState& state() { return state_; }
  Adapters& adapters() { return adapters_; }
  const QueueSettings& queue(uint16_t index) const { return queues_.at(index); }

  // While it is stopped.
  void configure(uint16_t receive_queues, uint16_t send_queues, uint16_t mtu);
  Receiver& set_up_receive_queue(uint16_t index, uint16_t descriptors, rte_mempool* pool);
  Transmitter& set_up_send_queue(uint16_t index, uint16_t descriptors);
  void release_receive_queue(uint16_t index) { queues_.at(index).pool = nullptr; }

  void set_mtu(uint16_t mtu);
  void start(std::function<void(const LinkStatus&)> on_link);
  void stop() noexcept;

  // Since the last reset. Any thread may call these.
  Statistics statistics() const;
  void reset_statistics();

 private:
  Statistics totals() const;

  config::InfinibandInterface settings_;
  Adapters adapters_;
  EmbeddedLoad load_;
  hca::Identity identity_;
  PortState state_;
  uint16_t receive_queues_ = 0;
  uint16_t send_queues_ = 0;
  std::array<QueueSettings, PmdQueues::capacity> queues_{};
  std::atomic<uint16_t> link_mtu_{0};  // 0 while the link is down

  mutable std::mutex mutex_;  // for the rest, and the number of queues
  Statistics of_past_sessions_;
  Statistics at_reset_;
  std::unique_ptr<Session> session_;
};

}  // namespace ipoib::net
