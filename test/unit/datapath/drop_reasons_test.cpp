#include <fmt/core.h>
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "device/drop.hpp"

namespace ipoib {
namespace {

TEST(Manual, EndsWithExactlyTheDropReasons) {
  std::string table = "| Reason | Meaning |\n|---|---|\n";
  for (size_t i = 0; i < drop_reason_count; ++i) {
    table += fmt::format("| `{}` | {} |\n", name_of(Drop(i)), meaning_of(Drop(i)));
  }
  std::ostringstream page;
  page << std::ifstream("doc/troubleshooting.md").rdbuf();
  EXPECT_TRUE(page.str().ends_with(table)) << "It should end with:\n" << table;
}

}  // namespace
}  // namespace ipoib
