#include "manage/daemon/service_manager.hpp"

#include <systemd/sd-daemon.h>

#include "base/log.hpp"
#include "base/spool.hpp"
#include "datapath/workers.hpp"

namespace ipoib {
namespace {

constexpr int looks_per_timeout = 4;

Spool& notices() {
  constexpr size_t most_bytes = 4096;
  static Spool spool(most_bytes, [](const std::string& notice, uint64_t /*lost*/) {
    sd_notify(0, notice.c_str());
  });
  return spool;
}

}  // namespace

ServiceManager::ServiceManager() {
  uint64_t timeout = 0;
  if (sd_watchdog_enabled(0, &timeout) > 0) {
    period_ = std::chrono::microseconds(timeout) / looks_per_timeout;
  }
}

void ServiceManager::flush() { notices().flush(2s); }

void ServiceManager::ready() { notices().add("READY=1"); }

void ServiceManager::reloading() {
  const auto began = Clock::now().time_since_epoch() / 1us;
  notices().add(fmt::format("RELOADING=1\nMONOTONIC_USEC={}", began));
}

void ServiceManager::stopping() { notices().add("STOPPING=1"); }

void ServiceManager::feed_watchdog() { notices().add("WATCHDOG=1"); }

void ServiceManager::advance(Instant now, const Workers& workers) {
  if (!period_ || now < next_look_) return;
  next_look_ = now + *period_;
  turns_.resize(workers.size());
  if (const std::optional<size_t> worker = stuck_worker(workers)) {
    // Logged before the watchdog expires, to explain systemd's restart.
    if (++hungry_looks_ == looks_per_timeout - 1) {
      log::error("worker {} has stopped turning: see what else runs on lcore {}", *worker,
                 workers.lcore_of(*worker));
    }
    return;
  }
  hungry_looks_ = 0;
  for (size_t i = 0; i < workers.size(); ++i) turns_[i] = workers[i].turns();
  feed_watchdog();
}

std::optional<size_t> ServiceManager::stuck_worker(const Workers& workers) const {
  for (size_t i = 0; i < workers.size(); ++i) {
    if (workers[i].turns() == turns_[i]) return i;
  }
  return std::nullopt;
}

}  // namespace ipoib
