#include "control/link/context.hpp"

#include <rte_lcore.h>

namespace ipoib {
namespace {

std::vector<int> worker_sockets(const Workers::Settings& workers) {
  std::vector<int> sockets;
  sockets.reserve(workers.count());
  for (size_t i = 0; i < workers.count(); ++i) {
    sockets.push_back(int(rte_lcore_to_socket_id(workers.lcore_of(i))));
  }
  return sockets;
}

}  // namespace

Context::Context(EventLoop& loop, const Settings& settings, Instant start)
    : loop_(loop),
      now_(start),
      depths_(settings.depths),
      random_(settings.seed),
      tables_(settings.workers.count(), settings.hash_seed.value_or(random())),
      pools_(worker_sockets(settings.workers), settings.allowance),
      workers_(settings.workers, tables_),
      held_(injector_, drops_, settings.allowance.held) {
  tables_.now.store(start);
  if (settings.stage == nullptr) return;
  workers_.run_on_all([&](Worker& worker) { worker.forwarder().set_stage(settings.stage); });
}

void Context::step(Instant now, const std::function<void()>& work) {
  now_ = now;
  tables_.now.store(now, std::memory_order_relaxed);
  workers_.advance();
  work();
  held_.advance(now);
  // A grace period must also cover what waits for a late worker.
  if (!workers_.is_any_late()) tables_.rcu.collect();
  pools_.collect(workers_, now);
}

uint64_t Context::dropped(Drop reason) const {
  uint64_t total = drops_[reason];
  for (size_t i = 0; i < workers_.size(); ++i) total += workers_[i].drops()[reason];
  return total;
}

}  // namespace ipoib
