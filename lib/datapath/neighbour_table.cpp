#include "datapath/neighbour_table.hpp"

#include <random>
#include <utility>

namespace ipoib {

NeighbourTable::NeighbourTable(Rcu& rcu, uint64_t seed)
    : rcu_(rcu), seed_(std::mt19937_64(seed)() | 1), records_(capacity), buckets_(bucket_count) {}

std::atomic<uint32_t>& NeighbourTable::bucket_of(const Neighbour& record) {
  const auto halves = load<std::array<uint64_t, 2>>(&record.address);
  return buckets_[&reader().bucket(record.interface, halves[0], halves[1]) - buckets_.data()];
}

std::optional<uint32_t> NeighbourTable::insert(InterfaceId interface, const IpAddress& address) {
  const std::optional<uint32_t> index = records_.allocate();
  if (!index) return std::nullopt;
  Neighbour& record = records_[*index];
  ++record.incarnation;
  record.address = address;
  record.interface = interface;
  record.hop.store(NextHop{}, std::memory_order_relaxed);
  record.used.store(false, std::memory_order_relaxed);
  std::atomic<uint32_t>& head = bucket_of(record);
  record.next.store(head.load(), std::memory_order_relaxed);
  head.store(*index, std::memory_order_release);
  return index;
}

void NeighbourTable::erase(uint32_t index) {
  Neighbour& record = records_[index];
  record.hop.store(NextHop{});
  std::atomic<uint32_t>* link = &bucket_of(record);
  while (link->load() != index) link = &records_[link->load()].next;
  link->store(record.next.load(), std::memory_order_release);
  rcu_.retire([this, index] { records_.release(index); });
}

void NeighbourTable::set_host_macs(InterfaceId interface, std::shared_ptr<const HostMacs> macs) {
  published_macs_.at(interface).store(macs.get(), std::memory_order_release);
  std::shared_ptr<const HostMacs> old = std::exchange(host_macs_.at(interface), std::move(macs));
  if (!old) return;
  const size_t bytes = sizeof(HostMacs) + std::span(old->routers).size_bytes();
  rcu_.retire([old = std::move(old)] {}, bytes);
}

}  // namespace ipoib
