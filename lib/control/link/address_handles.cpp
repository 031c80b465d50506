#include "control/link/address_handles.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace ipoib {

void AddressHandles::Slot::set(const ibv_ah_attr& attributes) {
  if (handles_.retired_.size() >= capacity) {
    throw Error("{} old address handles wait for a worker that is stuck", capacity);
  }
  hca::Owned<ibv_ah> fresh = handles_.hca_.create_ah(attributes);
  const mlx5_wqe_av* const vector =
      handles_.backend_ == Backend::direct ? &handles_.hca_.rings()->vector_of(*fresh) : nullptr;
  if (index_ == 0) index_ = handles_.table_.allocate().value_or(0);
  if (index_ == 0) throw Error("more than {} address handles are in use", capacity);
  if (vector != nullptr) {
    handles_.table_[index_].store(vector, std::memory_order_release);
    handles_.local_routes_[index_].store(local_route_of(*vector), std::memory_order_release);
  } else {
    handles_.table_[index_].store(fresh.get(), std::memory_order_release);
  }
  handles_.retire(std::exchange(handle_, std::move(fresh)), 0);
}

void AddressHandles::retire(hca::Owned<ibv_ah> handle, uint32_t slot) {
  if (handle) retired_.push_back({std::move(handle), slot, rcu_.mark()});
}

void AddressHandles::collect() {
  if (retired_.empty()) return;
  if (fenced_ == 0) {
    while (fenced_ < retired_.size() && rcu_.has_passed(retired_[fenced_].epoch)) ++fenced_;
    for (auto& [pair, last_send] : fences_) last_send = pair->posted();
  }
  const auto is_behind = [](const auto& fence) { return fence.first->completed() < fence.second; };
  if (std::ranges::any_of(fences_, is_behind)) return;
  for (; fenced_ > 0; --fenced_) {
    if (retired_.front().slot != 0) table_.release(retired_.front().slot);
    retired_.pop_front();
  }
}

}  // namespace ipoib
