// The engine of dpdk-ipoib, inside an application of your own.
#pragma once

#include <dpdk-ipoib/packets.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dpdk_ipoib {

struct Settings {
  // As for `dpdk-ipoib --config`.
  std::string config_file;
  // Where dpdk-ipoib-ctl reaches it. Empty for nowhere.
  std::string control_socket{};
  // The workers' lcores: by default all but the main one. With none, run() is the one worker.
  std::optional<std::vector<unsigned>> lcores{};
  // It must outlive the engine.
  Stage* stage = nullptr;
};

// Use it on DPDK's main lcore alone, except for stop(). Whatever fails throws std::runtime_error,
// whose text names cause and remedy. It installs no signal handler.
class Engine {
 public:
  // After rte_eal_init(). Opens the devices and starts the workers.
  explicit Engine(const Settings& settings);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Gives `host` the interface's own traffic, also after a reload has made the interface anew. It
  // must outlive the engine.
  void attach(std::string_view interface, Host& host);

  // Joins groups, finds neighbours and mends faults, until stop(). It calls `now_and_then` at least
  // every 20 ms, which may use the engine and must not block.
  void run(const std::function<void()>& now_and_then = {});
  // It cannot be restarted. From any thread, or from a signal handler.
  void stop() noexcept;
  // Applies the changes in the file. If it throws, the old configuration is still in force.
  void reload();

  unsigned workers() const;
  bool is_up(std::string_view interface) const;
  // It changes when a reload makes the interface anew.
  std::optional<uint16_t> id_of(std::string_view interface) const;
  // What `dpdk-ipoib-ctl --json NAME` prints, for "status", "neighbours", "drops" and the like.
  std::string report(std::string_view name) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

enum class LogLevel : uint8_t { info, warning, error };

// Sends the log of every engine there or, if it is empty, to standard error again. Call it while no
// engine runs.
void log_to(std::function<void(LogLevel level, std::string_view line)> sink);

}  // namespace dpdk_ipoib
