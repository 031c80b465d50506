#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "config/config.hpp"
#include "manage/metrics/http_server.hpp"
#include "manage/metrics/telemetry.hpp"

namespace ipoib::monitoring {

// Serves an engine's metrics by HTTP, where the configuration says, and by DPDK telemetry.
class Monitor : Pinned {
 public:
  static constexpr uint16_t standard_port = 9917;

  // With no default port, it listens only if the configuration names one. `inherited` is from a
  // predecessor's copy_listener(), and is used if it has the wanted address. Throws Error.
  Monitor(const config::Config& config, std::optional<uint16_t> default_port,
          FileDescriptor inherited = {});

  // Empty if it does not listen.
  FileDescriptor copy_listener() const;

  // A change of address, which changes nothing if it is dropped.
  struct Move {
    bool is_needed = false;
    std::unique_ptr<HttpServer> server;
    std::string complaint;
  };
  // Binds the configuration's address, or throws Error.
  Move prepare(const config::Config& config) const;
  void commit(Move move);
  // Both, with `rest`, which is what else the reload does, between them.
  void reload(const config::Config& config, const std::function<void()>& rest);
  // For the control core, every tick.
  void advance(Engine& engine);

 private:
  std::optional<Endpoint> endpoint_for(const config::Metrics& settings) const;
  void log_state() const;

  std::optional<uint16_t> default_port_;
  std::unique_ptr<HttpServer> server_;
  std::string complaint_;  // why there is no server
  bool has_news_ = false;
  Telemetry telemetry_;
};

}  // namespace ipoib::monitoring
