#pragma once

#include <rte_mbuf.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/handle.hpp"
#include "protocol/wire/link_address.hpp"

struct rte_eth_dev;  // NOLINT(readability-identifier-naming): DPDK's

namespace ipoib {

// The adapter behind a vdev named net_mock_pf* or net_mock_vf*. Its PMD has real ones' habits:
//
// - As mlx4 does, it takes its MTU only from rte_eth_dev_set_mtu(), and as iavf, only when stopped.
// - As mlx5 does, a PF raises INTR_RMV only if configured to, and may share a kernel interface.
// - As Intel's do, it frees a sent buffer only when its ring wraps, and a VF filters VLANs.
// - A reset clears the counters and filters. A removed port cannot be stopped or probed.
class MockAdapter : Pinned {
 public:
  using Frame = std::vector<uint8_t>;

  explicit MockAdapter(std::string name);
  ~MockAdapter();

  // Both raise their event from another thread.
  void reset();
  void remove();
  // Returns whether the frame passed the MTU and the VLAN filter.
  bool deliver(const Frame& frame);
  std::vector<Frame> take_sent();

  const std::string name;
  MacAddress mac{{2, 0, 0, 0, 7, 1}};
  unsigned if_index = 0;
  std::atomic<bool> is_present{true};
  std::atomic<bool> is_stalled{false};  // a reset or a query of the link waits meanwhile
  std::atomic<bool> is_started{false};
  std::atomic<bool> has_all_multicast{false};
  std::atomic<bool> refuses_vlans{false};
  std::atomic<bool> changes_mtu_while_running{false};
  std::atomic<unsigned> probes{0};
  std::atomic<unsigned> resets{0};
  std::atomic<unsigned> multicast_lists{0};
  std::atomic<unsigned> link_queries{0};
  std::atomic<uint64_t> missed{0};
  std::string arguments;

 private:
  friend struct MockPmd;

  bool is_vf() const { return name.starts_with("net_mock_vf"); }
  void forget_settings();

  std::recursive_mutex mutex_;
  rte_eth_dev* device_ = nullptr;
  rte_mempool* pool_ = nullptr;
  bool is_dead_ = false;
  size_t mtu_ = 0;
  size_t send_depth_ = 0;
  std::set<uint16_t> vlans_;
  std::deque<Frame> arrived_;
  std::vector<Frame> sent_;
  std::deque<rte_mbuf*> send_ring_;
};

}  // namespace ipoib
