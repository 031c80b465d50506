#include "manage/daemon/restart.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "manage/daemon/instance.hpp"
#include "manage/daemon/process.hpp"
#include "manage/daemon/service_manager.hpp"
#include "manage/restart/descriptors.hpp"
#include "manage/restart/successor.hpp"

namespace ipoib {
namespace {

// The file may have keys that only the new program knows, so that is the judge of its text.
std::optional<config::Config> load_if_understood(const std::string& path) try {
  return path.empty() ? std::nullopt : std::optional(config::load(path));
} catch (const Error&) {
  return std::nullopt;
}

class Restart final : public Change {
 public:
  Restart(Process& process, Instance& instance, const api::Server& server, RestartRequest request)
      : process_(process), instance_(instance), server_(server), request_(std::move(request)) {}

  std::optional<api::Json> advance() override {
    if (is_ready(closing_)) std::rethrow_exception(refusal_);
    try {
      switch (stage_) {
        case Stage::waiting: launch(); break;
        case Stage::launching: await_launch(); break;
        case Stage::preparing: replace(); break;
        case Stage::closing: break;
      }
    } catch (const std::exception& error) {
      log::error("not restarted: {}", error.what());
      give_up();
    }
    return std::nullopt;
  }

 private:
  enum class Stage : uint8_t { waiting, launching, preparing, closing };

  void launch() {
    if (process_.predecessor) return;  // the last restart has yet to end
    log::info("restarting as {}", process_.program.path());
    stage_ = Stage::launching;
    launching_ = std::async(std::launch::async, [this] {
      overlaps_ = process_.eal->can_start_twice();
      if (overlaps_) telemetry_.emplace();
      successor_ = std::make_unique<restart::Successor>(
          process_.program,
          restart::Invitation{.is_trial = !overlaps_, .heap_bytes = Eal::heap_bytes_in_use()},
          Clock::now());
      return load_if_understood(request_.config_path);
    });
  }

  void await_launch() {
    if (!is_ready(launching_)) return;
    config_ = launching_.get();
    stage_ = Stage::preparing;
  }

  void replace() {
    is_successor_ready_ = is_successor_ready_ || successor_->is_ready(Clock::now());
    if (!is_successor_ready_) return;
    // What only the devices can tell is better found while traffic still flows.
    if (config_) {
      instance_.monitor().prepare(*config_);
      checking_ = instance_.engine().begin_check(*std::exchange(config_, {}));
    }
    if (is_ready(checking_)) checking_.get();
    if (checking_.valid() || instance_.engine().is_reloading()) return;
    Workers& workers = instance_.engine().context().workers();
    if (const auto stuck = workers.stuck()) throw Error("{}", workers.describe_stuck(*stuck));
    if (workers.are_responsive()) hand_over();
  }

  void hand_over() {
    const config::Config running = instance_.engine().configuration();
    const Engine::Rules rules = instance_.engine().rules();
    if (!overlaps_) successor_.reset();
    if (overlaps_ || process_.parent.exists())
      handover_.lifeline = process_.parent.share_lifeline();
    handover_.client = std::move(request_.client);
    handover_.has_had_sighup = request_.has_had_sighup;
    handover_.control = server_.copy_sockets();
    ServiceManager::feed_watchdog();
    packet_sockets_ = restart::hold_packet_sockets();
    instance_.stop(handover_);
    try {
      leave();
    } catch (const std::exception&) {
      successor_.reset();
      instance_.start(running, rules, &handover_);
      throw;
    }
  }

  [[noreturn]] void leave() {
    if (!overlaps_) {
      const restart::TelemetryAside telemetry;
      telemetry.remove();
      log::flush(10ms);  // since traffic has stopped
      restart::Successor::become(process_.program, handover_);
    }
    successor_->hand_over(handover_, ServiceManager::feed_watchdog);
    telemetry_->remove();
    log::flush();
    process_.parent.leave_to(successor_->pid(), process_.program);
  }

  // Ending a process and closing what was held wait for the kernel, so they are for another thread.
  void give_up() {
    stage_ = Stage::closing;
    refusal_ = std::current_exception();
    closing_ = std::async(std::launch::async, [this] {
      successor_.reset();
      handover_ = {};
      packet_sockets_.clear();
    });
  }

  Process& process_;
  Instance& instance_;
  const api::Server& server_;
  RestartRequest request_;
  Stage stage_ = Stage::waiting;
  bool overlaps_ = false;  // or else the successor is a trial, and this process execs
  bool is_successor_ready_ = false;
  std::optional<config::Config> config_;
  std::optional<restart::TelemetryAside> telemetry_;
  std::unique_ptr<restart::Successor> successor_;
  restart::Handover handover_;
  std::vector<FileDescriptor> packet_sockets_;
  std::exception_ptr refusal_;
  std::future<void> checking_;
  // Last, as their threads use the rest.
  std::future<std::optional<config::Config>> launching_;
  std::future<void> closing_;
};

}  // namespace

std::unique_ptr<Change> make_restart(Process& process, Instance& instance,
                                     const api::Server& server, RestartRequest request) {
  return std::make_unique<Restart>(process, instance, server, std::move(request));
}

}  // namespace ipoib
