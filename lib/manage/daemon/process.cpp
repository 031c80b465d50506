#include "manage/daemon/process.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <rte_log.h>
#include <sys/auxv.h>

#include "base/log.hpp"

namespace ipoib {
namespace {

// As execve() was given it, so a symbolic link is followed anew each time.
std::string path_started_by() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const char*>(getauxval(AT_EXECFN));
}

}  // namespace

Process::Process(std::span<char*> words)
    : predecessor(restart::Predecessor::find()),
      program(predecessor ? predecessor->invitation().program : path_started_by(), words) {
  restart::Parent::resume(program);
}

void Process::start_eal(std::vector<std::string> arguments) {
  // That still loads every driver.
  if (is_trial()) {
    arguments.resize(1);
    arguments.insert(arguments.end(), {"--no-huge", "-m", "64", "--no-pci", "--no-telemetry",
                                       fmt::format("--lcores=0@{}", sched_getcpu())});
  }
  // Or glibc would merge all the small blocks that a large table has freed in one later call.
  mallopt(M_MXFAST, 0);
  signals = std::make_unique<Signals>();
  log::spool_stderr();
  rte_openlog_stream(stderr);  // DPDK's own stream also calls syslog(), which waits for journald
  eal = std::make_unique<Eal>(std::move(arguments));
  if (predecessor && !is_trial()) Eal::prefault(predecessor->invitation().heap_bytes);
}

}  // namespace ipoib
