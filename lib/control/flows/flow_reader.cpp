#include "control/flows/flow_reader.hpp"

#include <array>
#include <atomic>

namespace ipoib::flows {
namespace {

constexpr size_t tables_per_worker = 2;

// On the worker. Null if there are no leases.
const Leases* leases_on(Worker& worker) noexcept {
  const LeaseStage& stage = worker.forwarder().leases();
  const LeaseStore* const store = stage.store();
  return store != nullptr ? &stage.own(*store) : nullptr;
}

Flow copy_of(const Leases& leases, const LeaseTable& table, const Lease& lease) noexcept {
  Flow flow{lease, table.before(lease), table.after(lease)};
  if (lease.state == State::leased && !is_before(leases.now(), lease.expires)) {
    flow.lease.state = State::ready;
  }
  return flow;
}

}  // namespace

struct FlowReader::Slice {
  void fill(const Leases* leases, Family family) noexcept {
    constexpr uint32_t most_visited = 4096;
    const uint32_t highest = leases != nullptr ? leases->table_of(family).highest() : 0;
    count = 0;
    for (const uint32_t end = next + most_visited;
         next <= highest && next < end && count < flows.size(); ++next) {
      const LeaseTable& table = leases->table_of(family);
      if (table[next].state != State::unused) flows[count++] = copy_of(*leases, table, table[next]);
    }
    is_last = next > highest;
    is_filled.store(true, std::memory_order_release);
  }

  std::atomic<bool> is_filled{false};
  bool is_last = false;
  uint32_t next = 1;
  size_t count = 0;
  std::array<Flow, 256> flows;
};

FlowReader::FlowReader(Workers& workers) : workers_(&workers), slice_(std::make_shared<Slice>()) {}

bool FlowReader::has_ended() const { return table_ == tables_per_worker * workers_->size(); }

std::span<const Flow> FlowReader::next() {
  const size_t worker = table_ / tables_per_worker;
  if (workers_->is_stuck(worker)) {
    slice_ = std::make_shared<Slice>();
    is_asked_ = false;
    ++table_;
    return {};
  }
  if (!std::exchange(is_asked_, true)) {
    workers_->post(worker, nullptr,
                   [slice = slice_, family = Family(table_ % tables_per_worker)](Worker& own) {
                     slice->fill(leases_on(own), family);
                   });
  }
  if (!slice_->is_filled.exchange(false, std::memory_order_acquire)) return {};
  is_asked_ = false;
  if (slice_->is_last) {
    slice_->next = 1;
    ++table_;
  }
  return std::span(slice_->flows).first(slice_->count);
}

std::optional<Flow> find_flow(Workers& workers, InterfaceId in, const Tuple& tuple) {
  const auto found = std::make_shared<std::vector<std::optional<Flow>>>(workers.size());
  workers.post_to_all(nullptr, [found, in, tuple](Worker& worker) {
    const Leases* const leases = leases_on(worker);
    const Lease* const lease = leases != nullptr ? leases->find(in, tuple) : nullptr;
    if (lease == nullptr) return;
    (*found)[worker.index()] = copy_of(*leases, leases->table_of(tuple.source.family()), *lease);
  });
  std::optional<Flow> best;
  for (size_t worker = 0; worker < workers.size(); ++worker) {
    if (workers.is_late(worker) || !(*found)[worker]) continue;
    if (!best || best->lease.state != State::leased) best = (*found)[worker];
  }
  return best;
}

}  // namespace ipoib::flows
