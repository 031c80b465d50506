// Standard error is a pipe that nobody reads.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <string>

#include "base/handle.hpp"
#include "base/log.hpp"

namespace ipoib {
namespace {

class StalledLog : public testing::TestWithParam<int> {
 protected:
  StalledLog() {
    log::flush();
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    reader_ = FileDescriptor(ends[0]);
    const FileDescriptor writer(ends[1]);
    fcntl(writer.get(), F_SETFL, GetParam());
    dup2(writer.get(), STDERR_FILENO);
  }
  ~StalledLog() override { dup2(usual_.get(), STDERR_FILENO); }

  std::string read_through(std::string_view end) {
    std::string text;
    std::array<char, 4096> block{};
    while (!text.ends_with(end)) {
      const ssize_t count = read(reader_.get(), block.data(), block.size());
      if (count <= 0) break;
      text.append(block.data(), count);
    }
    return text;
  }

 private:
  FileDescriptor usual_{dup(STDERR_FILENO)};
  FileDescriptor reader_;
};

TEST_P(StalledLog, KeepsTheNewestLinesAndCountsTheRest) {
  constexpr unsigned lines = 20000;
  for (unsigned i = 0; i < lines; ++i) log::info("{} {:80}", i, "");
  log::error("the last");
  const std::string text = read_through("dpdk-ipoib: error: the last\n");
  EXPECT_LT(text.size(), size_t{lines} * 80);

  unsigned long next = 0;
  for (size_t at = 0; next < lines; at = text.find('\n', at) + 1) {
    const std::string line = text.substr(at, text.find('\n', at) - at);
    const unsigned long number = std::stoul(line.substr(line.find_first_of("0123456789")));
    if (line.ends_with("lines were lost while the log was not being read")) {
      next += number;
    } else {
      ASSERT_EQ(number, next++);
    }
  }
  EXPECT_EQ(next, lines);
}

INSTANTIATE_TEST_SUITE_P(Pipes, StalledLog, testing::Values(0, O_NONBLOCK));

}  // namespace
}  // namespace ipoib
