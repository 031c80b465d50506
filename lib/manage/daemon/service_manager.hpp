#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/time.hpp"

namespace ipoib {

class Workers;

// Speaks to systemd, if that started the process.
class ServiceManager {
 public:
  ServiceManager();
  ~ServiceManager() { flush(); }

  // Notices are sent by a thread, in case systemd is not reading. This waits for that, briefly.
  static void flush();
  static void ready();
  static void reloading();
  static void stopping();
  static void feed_watchdog();
  // Feeds the watchdog, but only if every worker has made a turn since it was last fed.
  void advance(Instant now, const Workers& workers);

 private:
  std::optional<size_t> stuck_worker(const Workers& workers) const;

  std::optional<Duration> period_;  // none without a watchdog
  Instant next_look_;
  std::vector<uint64_t> turns_;  // when it was last fed
  int hungry_looks_ = 0;
};

}  // namespace ipoib
