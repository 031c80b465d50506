#include "base/log.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/printable.hpp"
#include "base/spool.hpp"

namespace ipoib::log {
namespace {

constexpr size_t most_spooled_bytes = size_t{256} << 10;

// Null until the first line. It is never destroyed, since threads may log during exit().
std::atomic<Spool*> started_spool{nullptr};

std::string line_of(Level level, std::string_view text) {
  constexpr std::array labels{"", "warning: ", "error: "};
  return fmt::format("dpdk-ipoib: {}{}\n", labels.at(size_t(level)), text);
}

// Not by stdio, whose lock a blocked write would hold. A closed log is no error.
void write_all(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(STDERR_FILENO, text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd room{.fd = STDERR_FILENO, .events = POLLOUT};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

void deliver_line(const std::string& line, uint64_t lost) {
  if (lost != 0) {
    write_all(line_of(Level::warning,
                      fmt::format("{} lines were lost while the log was not being read", lost)));
  }
  write_all(line);
}

Spool& spool() {
  static Spool* const only = [] {
    started_spool.store(new Spool(most_spooled_bytes, deliver_line));
    std::atexit([] { flush(); });
    return started_spool.load();
  }();
  return *only;
}

// A file has no reader to wait for, and written at once it has every line up to a crash.
void print(std::string text, Duration patience) {
  struct stat status{};
  if (fstat(STDERR_FILENO, &status) != 0 || S_ISREG(status.st_mode)) return write_all(text);
  if (spool().add(std::move(text)) && patience > 0s) spool().flush(patience);
}

void to_standard_error(Level level, std::string_view text) { print(line_of(level, text), 0s); }

Sink& current_sink() {
  static Sink sink = to_standard_error;
  return sink;
}

}  // namespace

Sink set_sink(Sink sink) { return std::exchange(current_sink(), std::move(sink)); }

void flush(Duration patience) {
  if (Spool* started = started_spool.load()) started->flush(patience);
}

void spool_stderr() {
  // It waits a moment for a reader that has kept up, as this may be the message before an abort().
  const auto write_text = [](void* /*cookie*/, const char* text, size_t size) {
    print({text, size}, 10ms);
    return ssize_t(size);
  };
  FILE* stream = fopencookie(nullptr, "w", {.write = write_text});
  if (stream == nullptr) return;
  setvbuf(stream, nullptr, _IOLBF, 0);
  stderr = stream;
}

void write(Level level, std::string_view text) { current_sink()(level, printable(text)); }

}  // namespace ipoib::log
