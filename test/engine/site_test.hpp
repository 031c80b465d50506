#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "engine/site.hpp"

namespace ipoib {

// Every test ends by stopping the gateway, and fails on any leak, misuse or stray packet.
class SiteTest : public testing::Test {
 protected:
  // With the gateway not yet started.
  Site& build(const Site::Options& options = {}) { return site_.emplace(options); }

  // With the gateway up, and talking with `hosts` hosts.
  Site& running(const Site::Options& options = {}, unsigned hosts = 2) {
    Site& site = build(options);
    for (unsigned i = 0; i < hosts; ++i) site.add_host({.connected_mode = options.connected});
    site.start_gateway();
    site.run(5s);
    for (unsigned i = 0; i < hosts; ++i) EXPECT_TRUE(site.talks_with(i)) << "host " << i;
    return site;
  }

  void TearDown() override {
    if (!site_) return;
    if (HasFailure()) std::puts((site_->report("drops") + site_->report("status")).c_str());
    site_->stop_gateway();
    for (const std::string& violation : site_->violations) ADD_FAILURE() << violation;
    if (!HasFailure()) return;
    for (const std::string& line : site_->log) std::puts(line.c_str());
  }

 private:
  std::optional<Site> site_;
};

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline size_t occurrences(std::string_view text, std::string_view part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

}  // namespace ipoib
