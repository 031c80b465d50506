#include "manage/daemon/reload.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "manage/daemon/instance.hpp"
#include "manage/daemon/service_manager.hpp"

namespace ipoib {
namespace {

class Reload final : public Change {
 public:
  Reload(Instance& instance, std::string path, bool notifies_systemd)
      : instance_(instance), path_(std::move(path)), notifies_systemd_(notifies_systemd) {}
  ~Reload() override {
    if (has_begun_ && notifies_systemd_) ServiceManager::ready();
  }

  std::optional<api::Json> advance() override {
    if (!std::exchange(has_begun_, true)) begin();
    if (is_ready(reading_)) {
      Engine::Rules rules = reading_.get();
      metrics_ = instance_.monitor().prepare(config_);
      applying_ = instance_.engine().begin_reload(std::move(config_), std::move(rules));
    }
    if (!is_ready(applying_)) return std::nullopt;
    applying_.get();
    instance_.monitor().commit(std::move(metrics_));
    log::info("reloaded {}", path_);
    api::Json result{{"reloaded", path_}};
    if (const auto& faults = instance_.engine().faults(); !faults.empty()) {
      result["problems"] = faults;
    }
    return result;
  }

 private:
  void begin() {
    if (notifies_systemd_) ServiceManager::reloading();
    if (path_.empty()) throw Error("there is no file to reload: start with --config FILE");
    // ARP and the SA must not wait for this.
    reading_ = std::async(std::launch::async, [this] {
      config_ = config::load(path_);
      return instance_.engine().policy().compile(config_.rules);
    });
  }

  Instance& instance_;
  std::string path_;
  bool notifies_systemd_;
  bool has_begun_ = false;
  config::Config config_;
  monitoring::Monitor::Move metrics_;
  std::future<void> applying_;
  std::future<Engine::Rules> reading_;  // last, as its thread uses the rest
};

}  // namespace

std::unique_ptr<Change> make_reload(Instance& instance, std::string path, bool notifies_systemd) {
  return std::make_unique<Reload>(instance, std::move(path), notifies_systemd);
}

}  // namespace ipoib
