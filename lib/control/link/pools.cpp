#include "control/link/pools.hpp"

#include <algorithm>

namespace ipoib {
namespace {

constexpr uint16_t control_buffer_bytes = 256;

uint16_t size_class(BufferNeed need) { return std::max(need.bytes, standard_buffer_bytes); }

}  // namespace

Pools::Pools(std::vector<int> worker_sockets, const Allowance& allowance)
    : worker_sockets_(std::move(worker_sockets)),
      allowance_(allowance),
      reserve_(create_pool(allowance.reserve, control_buffer_bytes, SOCKET_ID_ANY, 0)),
      all_{reserve_.get()} {}

Pools::Lease::Lease(Pools& pools, BufferNeed need)
    : pools_(pools), set_(pools.with_room_for(need)), need_(need) {
  pools_.grow_control_pools(need_.kept_after_sending);
  pools_.spare_control_buffers_ -= need_.kept_after_sending;
  set_.spare -= need_.count;
}

Pools::Lease::~Lease() {
  pools_.spare_control_buffers_ += need_.kept_after_sending;
  set_.spare += need_.count;
}

void Pools::expect(std::span<const BufferNeed> needs) {
  std::map<uint16_t, unsigned> totals;
  unsigned kept = 0;
  for (const BufferNeed need : needs) {
    totals[size_class(need)] += need.count;
    kept += need.kept_after_sending;
  }
  for (const auto& [bytes, count] : totals) with_room_for({count, bytes});
  grow_control_pools(kept);
}

rte_mempool* Pools::for_control_frame() const {
  for (const Pool& pool : control_pools_) {
    if (rte_mempool_empty(pool.get()) == 0) return pool.get();
  }
  return reserve();
}

void Pools::grow_control_pools(unsigned needed) {
  if (needed <= spare_control_buffers_) return;
  control_pools_.push_back(
      create_pool(needed - spare_control_buffers_, control_buffer_bytes, SOCKET_ID_ANY, 0));
  all_.push_back(control_pools_.back().get());
  spare_control_buffers_ = needed;
}

Pools::Set& Pools::with_room_for(BufferNeed need) {
  const uint16_t bytes = size_class(need);
  for (Set& set : sets_) {
    if (set.bytes == bytes && set.spare >= need.count) return set;
  }
  Set set{bytes, need.count};
  // A cache may grow to one and a half times its size, and the control core has one too.
  const unsigned cached = allowance_.cache * 3 / 2;
  for (const int socket : worker_sockets_) {
    if (set.by_socket.contains(socket)) continue;
    const auto workers = unsigned(std::ranges::count(worker_sockets_, socket));
    const unsigned count =
        workers * (need.count + allowance_.in_flight + cached) + allowance_.held + cached;
    set.by_socket.emplace(socket, create_pool(count, bytes, socket, allowance_.cache));
  }
  for (const auto& [socket, pool] : set.by_socket) all_.push_back(pool.get());
  return sets_.emplace_back(std::move(set));
}

}  // namespace ipoib
