#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "base/error.hpp"
#include "config/config.hpp"
#include "config/keys.hpp"

namespace ipoib::config {
namespace {

std::string read_source(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(SOURCE_ROOT "/" + path).rdbuf();
  return text.str();
}

std::string between(const std::string& text, const std::string& start, const std::string& end) {
  const size_t from = text.find(start) + start.size();
  return text.substr(from, text.find(end, from) - from);
}

TEST(Manual, ListsExactlyTheKeysThatAreRead) {
  std::string wanted;
  for (const TableReference& table : key_reference()) {
    wanted += fmt::format("### `{}`\n\n", table.header);
    wanted += "| Key | Value | Default | Meaning |\n|---|---|---|---|\n";
    for (const KeyReference& key : table.keys) {
      wanted += fmt::format("| `{}` | {} | {} | {} |\n", key.name, key.type, key.default_value,
                            key.meaning);
    }
    wanted += '\n';
  }
  const std::string listed = "### " + between(read_source("doc/configuration.md"), "### ", "\n## ");
  EXPECT_TRUE(listed + '\n' == wanted) << "The manual should read:\n" << wanted;
}

TEST(Manual, ExampleLoads) {
  const std::string example = between(read_source("doc/configuration.md"), "```toml\n", "```");
  EXPECT_EQ(parse(example, "manual").routes.at(0).next_hops.at(0).interface, "uplink0");
}

TEST(Examples, AllLoad) {
  int count = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(SOURCE_ROOT "/config")) {
    if (file.path().extension() != ".toml") continue;
    EXPECT_FALSE(load(file.path()).infiniband.empty()) << file.path();
    ++count;
  }
  EXPECT_GE(count, 3);
}

TEST(Examples, DamagedOnesLoadOrGiveOneLine) {
  const std::string original = read_source("config/gateway.toml");
  constexpr std::string_view damage = "[]{}=\"'.,#\n\\ 0x-:/\xff";
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text = original;
    for (int i = 0; i < 3; ++i) text[random() % text.size()] = damage[random() % damage.size()];
    try {
      parse(text, "f");
    } catch (const Error& error) {
      const std::string_view message = error.what();
      ASSERT_TRUE(message.starts_with("f:") && message.find('\n') == std::string::npos) << message;
    }
  }
}

}  // namespace
}  // namespace ipoib::config
