#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "manage/api/server.hpp"

namespace ipoib::api {

inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline testing::AssertionResult mentions(const std::string& text, std::string_view words) {
  if (text.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << text.substr(0, 500) << "' lacks '" << words << "'";
}

// A server in a folder of its own, on a virtual clock.
class Served : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    path = folder + "/run/control.sock";
    start();
  }

  void TearDown() override {
    server.reset();
    std::filesystem::remove_all(folder);
  }

  void start(Server::Sockets inherited = {}) {
    server.emplace(loop, path, [this](Call& call) { return handle(call); }, std::move(inherited));
    server->advance(now);
  }

  Json handle(Call& call) {
    ++handled;
    const auto& [command, arguments] = call.request();
    if (command == "stream" || command == "broken-stream") {
      streams.push_back(call.open_stream());
      streams.back()->write("first ");
      if (command == "stream") return "streaming";
    }
    if (command == "slow") {
      call.commit = [this] { ++committed; };
      call.is_done = [this] { return is_done(); };
      call.outcome = outcome;
      return "made";
    }
    if (command == "large") return std::string(std::stoul(arguments.at(0)), 'x');
    if (command == "routes") call.listing = numbered_rows(std::stoul(arguments.at(0)));
    if (command == "neighbours") {
      call.listing.emplace().add([row = Json{{"arguments", arguments}}](Json& rows) {
        rows.push_back(row);
        return false;
      });
    }
    if (call.listing) return {};
    if (command == "status") {
      return {{"command", command}, {"arguments", arguments}};
    }
    throw Error("no command {}", command);
  }

  Listing numbered_rows(size_t count) {
    Listing listing;
    listing.add([this, count, next = size_t{0}](Json& rows) mutable {
      if (++slices == failing_slice) throw Error("no more rows");
      for (; next < count && rows.size() < Listing::rows_per_slice; ++next) {
        rows.push_back({{"number", next}, {"padding", std::string(100, 'x')}});
      }
      return next < count;
    });
    return listing;
  }

  void settle(int rounds = 8) {
    for (int i = 0; i < rounds; ++i) loop.run_once(0ms);
  }

  void pass(Duration time) {
    server->advance(now += time);
    settle();
  }

  void serve_until(const std::function<bool()>& condition) {
    for (const Instant end = Clock::now() + 60s; !condition();) {
      ASSERT_LT(Clock::now(), end);
      loop.run_once(1ms);
      server->advance(now += 1ms);
    }
  }

  // Serves while `action` blocks on another thread.
  auto serve_during(auto action) {
    auto result = std::async(std::launch::async, action);
    while (result.wait_for(0s) != std::future_status::ready) {
      loop.run_once(1ms);
      server->advance(now += 1ms);
    }
    return result.get();
  }

  std::string folder = "/tmp/ipoib-api-XXXXXX";
  std::string path;
  EventLoop loop;
  Instant now;
  int handled = 0;
  size_t slices = 0;
  size_t failing_slice = 0;
  std::vector<std::unique_ptr<Stream>> streams;
  // The parts of the command "slow".
  int committed = 0;
  std::function<bool()> is_done = [] { return true; };
  std::function<Json()> outcome;
  std::optional<Server> server;
};

}  // namespace ipoib::api
