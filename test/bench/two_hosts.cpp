// For test/bench/host-path: two IPoIB hosts on one embedded fabric, each in a network namespace of
// its own, with one thread for both. It runs until SIGTERM.
//
//   two-hosts NAMESPACE_FILE CONFIG_FILE NAMESPACE_FILE CONFIG_FILE
#include <fcntl.h>
#include <sched.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "built_in.hpp"
#include "device/eal.hpp"
#include "infiniband/soft/fabric.hpp"
#include "manage/daemon/daemon.hpp"

namespace {

using namespace ipoib;

class Host {
 public:
  Host(EventLoop& loop, hca::Provider& fabric, const char* name_space, const char* config_file)
      : name_space_(open(name_space, O_RDONLY | O_CLOEXEC)) {
    enter();
    engine_.emplace(loop, built_in_drivers(fabric), Context::Settings{}, config::load(config_file),
                    Clock::now());
  }
  ~Host() { setns(name_space_.get(), CLONE_NEWNET); }

  void turn() { engine_->context().workers().turn(); }
  void step(Instant now) {
    enter();
    engine_->step(now);
  }

 private:
  void enter() const {
    if (setns(name_space_.get(), CLONE_NEWNET) != 0) {
      throw Error("cannot enter a network namespace: {}", error_text());
    }
  }

  FileDescriptor name_space_;
  std::optional<Engine> engine_;
};

void run(std::span<char*, 5> words) {
  const Signals signals;
  const Eal eal({words[0], "--no-huge", "--no-pci", "--no-telemetry", "-m", "256", "--lcores",
                 fmt::format("0@{}", sched_getcpu())});
  EventLoop loop;
  hca::soft::Fabric fabric;
  Host first(loop, fabric, words[1], words[2]);
  Host second(loop, fabric, words[3], words[4]);
  while (!signals.next()) {
    for (const Instant until = Clock::now() + 2ms; Clock::now() < until;) {
      first.turn();
      second.turn();
    }
    loop.run_once({});
    const Instant now = Clock::now();
    fabric.advance(now);
    first.step(now);
    second.step(now);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5)
    throw Error("give a namespace file and a configuration file for each of two hosts");
  run(std::span<char*, 5>(argv, 5));
  return 0;
} catch (const std::exception& error) {
  log::write(log::Level::error, error.what());
  return 1;
}
