// The shared library through its public API, in real time, on the embedded fabric.
#include <gtest/gtest.h>

#include <atomic>
#include <dpdk-ipoib/engine.hpp>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/time.hpp"
#include "device/buffers.hpp"
#include "protocol/wire/icmp.hpp"

namespace ipoib {
namespace {

namespace lib = dpdk_ipoib;

// Pings an embedded host from the first worker, and counts the replies.
class Pinger final : public lib::Host {
 public:
  std::atomic<unsigned> to_send{0};
  std::atomic<unsigned> replies{0};

 private:
  void poll(lib::Port& port) noexcept override {
    if (port.worker() != 0) return;
    std::array<uint8_t, 64> bytes{};
    const Echo echo{.source = IpAddress::v4(0xc0000201), .destination = IpAddress::v4(0xc0000202)};
    const Bytes request = Bytes(bytes).first(echo.write(bytes));
    for (unsigned n = to_send.exchange(0); n > 0; --n) port.send(make_packet(request, port.pool()));
  }
  void receive(lib::Port& port, lib::Burst packets) noexcept override {
    for (rte_mbuf* packet : packets) {
      const std::optional<Echo> echo = Echo::parse(first_segment(packet));
      if (echo && echo->is_reply) ++replies;
      port.decline(packet);
    }
  }
};

class Gate final : public lib::Stage {
 public:
  std::atomic<bool> closed{false};
  std::atomic<int> last_port{-1};

 private:
  uint32_t process(unsigned /*worker*/, lib::Burst packets) noexcept override {
    last_port = packets.back()->port;
    return closed ? UINT32_MAX >> (32 - packets.size()) : 0;
  }
};

class Library : public testing::Test {
 protected:
  Library() { write_file(); }
  ~Library() override { std::filesystem::remove(path_); }

  void write_file(std::string_view more = "", std::string_view name = "fabric0") const {
    std::ofstream(path_) << "[[infiniband]]\nname = '" << name
                         << "'\ndevice = 'soft0'\nhost = false\nembedded_hosts = 1\n"
                            "addresses = ['192.0.2.1/24']\n"
                         << more;
  }

  // Runs the engine until each step in turn has returned true.
  static void run_steps(lib::Engine& engine, const std::vector<std::function<bool()>>& steps) {
    const Instant deadline = Clock::now() + 20s;
    size_t done = 0;
    engine.run([&] {
      if (done < steps.size() && steps[done]()) ++done;
      if (done == steps.size() || Clock::now() > deadline) engine.stop();
    });
    EXPECT_EQ(done, steps.size());
  }

  // Steps. This one is done when a ping, sent from now on, has been answered.
  std::function<bool()> answered() {
    return [this, before = std::optional<unsigned>()]() mutable {
      if (!before) before = pinger_.replies;
      pinger_.to_send = 1;
      return pinger_.replies > *before;
    };
  }
  std::function<bool()> reload(lib::Engine& engine, std::string_view more,
                               std::string_view name = "fabric0") const {
    return [=, this, &engine] {
      write_file(more, name);
      engine.reload();
      return true;
    };
  }

  static uint64_t dropped(const lib::Engine& engine, std::string_view reason) {
    for (const auto& row : nlohmann::json::parse(engine.report("drops"))) {
      if (row.at("reason") == reason) return row.at("packets");
    }
    return 0;
  }

  static std::string failure_of(const std::function<void()>& action) {
    try {
      action();
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "no failure";
  }

  std::string path_ = testing::TempDir() + fmt::format("library-{}.toml", getpid());
  Pinger pinger_;
};

TEST_F(Library, AHostSendsAndReceivesWithAnyNumberOfWorkers) {
  for (const std::vector<unsigned>& lcores : {std::vector<unsigned>{}, {2}, {1, 2}}) {
    lib::Engine engine({.config_file = path_, .lcores = lcores});
    EXPECT_EQ(engine.workers(), std::max<size_t>(lcores.size(), 1));
    engine.attach("fabric0", pinger_);
    run_steps(engine, {[&] { return engine.is_up("fabric0"); }, answered(),
                       [&] { return dropped(engine, "no_host_interface") > 0; }});
  }
}

TEST_F(Library, AHostFollowsAnInterfaceThatIsMadeAnew) {
  lib::Engine engine({.config_file = path_});
  engine.attach("fabric0", pinger_);
  const auto first_id = engine.id_of("fabric0");
  run_steps(engine, {answered(), reload(engine, "pkey = 2"), answered(), answered()});
  EXPECT_NE(engine.id_of("fabric0"), first_id);
}

TEST_F(Library, AHostWaitsForAnInterfaceThatIsRemovedAndSaysSoOnce) {
  const auto warnings = std::make_shared<int>(0);
  lib::log_to([warnings](lib::LogLevel level, std::string_view line) {
    *warnings += level == lib::LogLevel::warning && line.starts_with("fabric0: the application");
  });
  lib::Engine engine({.config_file = path_});
  engine.attach("fabric0", pinger_);
  run_steps(engine, {answered(), reload(engine, "", "other0"),
                     [&] { return engine.is_up("other0") && !engine.id_of("fabric0"); },
                     reload(engine, ""), answered(), answered()});
  EXPECT_EQ(*warnings, 1);
}

// Another VRF's interface may have the ID by then.
TEST_F(Library, AHostIsNotPolledOnceItsInterfaceIsGone) {
  lib::Engine engine({.config_file = path_, .lcores = std::vector<unsigned>{1}});
  engine.attach("fabric0", pinger_);
  reload(engine, "", "other0")();
  pinger_.to_send = 1;
  reload(engine, "", "third0")();  // which takes the worker several turns
  EXPECT_EQ(pinger_.to_send, 1U);
}

TEST_F(Library, WhatAPortHasNoRoomForIsCounted) {
  lib::Engine engine({.config_file = path_, .lcores = std::vector<unsigned>{}});
  engine.attach("fabric0", pinger_);
  pinger_.to_send = lib::Port::capacity + 5;
  run_steps(engine, {[&] { return pinger_.to_send == 0; }});
  EXPECT_EQ(dropped(engine, "send_queue_full"), 5U);
}

TEST_F(Library, AStageSeesWhatArrivesAndMayDropIt) {
  Gate gate;
  lib::Engine engine({.config_file = path_, .stage = &gate});
  engine.attach("fabric0", pinger_);
  run_steps(engine, {answered(), [&] {
                       gate.closed = true;
                       pinger_.to_send = 1;
                       return dropped(engine, "stage") > 0;
                     }});
  EXPECT_EQ(gate.last_port, engine.id_of("fabric0").value());
}

TEST_F(Library, StopsFromAnotherThread) {
  lib::Engine engine({.config_file = path_});
  std::atomic<bool> running{false};
  const std::jthread stopper([&] {
    running.wait(false);
    engine.stop();
  });
  engine.run([&] {
    running = true;
    running.notify_one();
  });
  EXPECT_TRUE(running);
}

TEST_F(Library, NamesEachMisuse) {
  const auto making = [this](std::vector<unsigned> lcores) {
    return failure_of([&] { const lib::Engine other({.config_file = path_, .lcores = lcores}); });
  };
  lib::Engine engine({.config_file = path_, .lcores = std::vector<unsigned>{1}});
  engine.attach("fabric0", pinger_);
  EXPECT_TRUE(making({1}).starts_with("lcore 1 is taken"));
  EXPECT_TRUE(making({2, 2}).starts_with("lcore 2 is taken"));
  EXPECT_TRUE(making({0}).starts_with("lcore 0 is not one of"));
  std::thread([&] { EXPECT_TRUE(making({}).starts_with("this is not DPDK's main")); }).join();
  EXPECT_TRUE(failure_of([&] { engine.attach("ib9", pinger_); }).ends_with("of that name"));
  EXPECT_TRUE(failure_of([&] { engine.attach("fabric0", pinger_); }).starts_with("fabric0 has a"));
  write_file("mtu = 'large'");
  EXPECT_TRUE(failure_of([&] { engine.reload(); }).starts_with(path_ + ":7:"));
  EXPECT_TRUE(engine.id_of("fabric0"));
}

}  // namespace
}  // namespace ipoib
