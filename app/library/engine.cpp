#include <rte_launch.h>
#include <rte_lcore.h>

#include <algorithm>
#include <dpdk-ipoib/engine.hpp>
#include <list>

#include "base/error.hpp"
#include "base/log.hpp"
#include "built_in.hpp"
#include "datapath/stage.hpp"
#include "device/eal.hpp"
#include "infiniband/adapters.hpp"
#include "library/attachment.hpp"
#include "manage/daemon/daemon.hpp"
#include "manage/daemon/reports.hpp"

namespace ipoib::library {

class ApplicationStage final : public Stage {
 public:
  explicit ApplicationStage(dpdk_ipoib::Stage* stage) : stage_(stage) {}

  // Null if the application has none, so that the workers skip it.
  Stage* get() { return stage_ != nullptr ? this : nullptr; }

  uint32_t process(unsigned worker, Burst packets) noexcept override {
    return stage_->process(worker, packets);
  }

 private:
  dpdk_ipoib::Stage* stage_;
};

namespace {

std::vector<unsigned> checked_lcores(const dpdk_ipoib::Settings& settings) {
  if (rte_lcore_id() != rte_get_main_lcore()) {
    throw Error("this is not DPDK's main lcore: make the engine on it, after rte_eal_init()");
  }
  const std::vector<unsigned> all = Eal::worker_lcores();
  std::vector<unsigned> lcores = settings.lcores.value_or(all);
  for (const unsigned lcore : lcores) {
    if (std::ranges::count(all, lcore) == 0) {
      throw Error("lcore {} is not one of DPDK's worker lcores: check EAL's -l", lcore);
    }
    if (std::ranges::count(lcores, lcore) > 1 || rte_eal_get_lcore_state(lcore) != WAIT) {
      throw Error("lcore {} is taken: give each worker an idle one in Settings::lcores", lcore);
    }
  }
  return lcores;
}

Daemon::Settings daemon_settings(const dpdk_ipoib::Settings& settings, Stage* stage) {
  return {.config = config::load(settings.config_file),
          .config_path = settings.config_file,
          .socket_path = settings.control_socket,
          .lcores = checked_lcores(settings),
          .stage = stage};
}

}  // namespace
}  // namespace ipoib::library

namespace dpdk_ipoib {

struct Engine::State {
  explicit State(const Settings& settings)
      : stage(settings.stage),
        daemon(ipoib::library::daemon_settings(settings, stage.get()),
               ipoib::built_in_drivers(adapters)) {}

  const ipoib::Interface* find(std::string_view name) {
    const ipoib::Topology::Member* member = daemon.engine().topology().find(name);
    return member != nullptr ? member->interface : nullptr;
  }

  ipoib::library::ApplicationStage stage;
  ipoib::Adapters adapters;
  ipoib::Daemon daemon;
  std::list<ipoib::library::Attachment> attachments;
};

Engine::Engine(const Settings& settings) : state_(std::make_unique<State>(settings)) {}

Engine::~Engine() = default;

void Engine::attach(std::string_view interface, Host& host) {
  const auto& attachments = state_->attachments;
  if (std::ranges::count(attachments, interface, &ipoib::library::Attachment::name) != 0) {
    throw ipoib::Error("{} has a Host already: attach one to each interface", interface);
  }
  state_->attachments.emplace_back(state_->daemon.engine(), interface, host);
}

void Engine::run(const std::function<void()>& now_and_then) {
  state_->daemon.run([&] {
    for (ipoib::library::Attachment& attachment : state_->attachments) attachment.follow();
    if (now_and_then) now_and_then();
  });
}

void Engine::stop() noexcept { state_->daemon.stop(); }

void Engine::reload() { state_->daemon.reload(); }

unsigned Engine::workers() const { return state_->daemon.engine().context().workers().size(); }

bool Engine::is_up(std::string_view interface) const {
  const ipoib::Interface* found = state_->find(interface);
  return found != nullptr && found->is_up();
}

std::optional<uint16_t> Engine::id_of(std::string_view interface) const {
  const ipoib::Interface* found = state_->find(interface);
  return found != nullptr ? std::optional<uint16_t>(found->id()) : std::nullopt;
}

std::string Engine::report(std::string_view name) const {
  return ipoib::report(state_->daemon.engine(), name);
}

void log_to(std::function<void(LogLevel level, std::string_view line)> sink) {
  using ipoib::log::Level;
  static_assert(int(LogLevel::warning) == int(Level::warning) &&
                int(LogLevel::error) == int(Level::error));
  static const ipoib::log::Sink standard_error = ipoib::log::set_sink({});
  if (!sink) {
    ipoib::log::set_sink(standard_error);
    return;
  }
  ipoib::log::set_sink(
      [to = std::move(sink)](Level level, std::string_view line) { to(LogLevel(level), line); });
}

}  // namespace dpdk_ipoib
