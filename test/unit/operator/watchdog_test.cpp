#include <sys/socket.h>

#include "control/engine.hpp"
#include "engine/site_test.hpp"
#include "manage/api/socket_path.hpp"
#include "manage/daemon/service_manager.hpp"

namespace ipoib {
namespace {

using Watchdog = SiteTest;

TEST_F(Watchdog, IsFedOnlyWhileEveryWorkerTurns) {
  Site& site = running({.workers = 2}, 0);
  const std::string path = fmt::format("{}ipoib-notify-{}", testing::TempDir(), getpid());
  const FileDescriptor systemd(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0));
  const sockaddr_un name = api::socket_address(path);
  ASSERT_EQ(bind(systemd.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name), 0);
  setenv("NOTIFY_SOCKET", path.c_str(), 1);
  setenv("WATCHDOG_USEC", "4000000", 1);
  unsetenv("WATCHDOG_PID");

  ServiceManager manager;
  Workers& workers = site.engine().context().workers();
  Instant now = site.now();
  const auto feeds_in_4s = [&](size_t turning) {
    int feeds = 0;
    for (int tick = 0; tick < 40; ++tick) {
      for (size_t i = 0; i < turning; ++i) workers[i].turn();
      manager.advance(now += 100ms, workers);
      ServiceManager::flush();
      feeds += int(recv(systemd.get(), nullptr, 0, MSG_TRUNC) > 0);
    }
    return feeds;
  };
  EXPECT_EQ(feeds_in_4s(2), 4);
  EXPECT_LE(feeds_in_4s(1), 1);
  EXPECT_EQ(feeds_in_4s(1), 0);
  EXPECT_EQ(site.logged("worker 1 has stopped turning"), 1U);
  EXPECT_EQ(feeds_in_4s(2), 4);

  unsetenv("NOTIFY_SOCKET");
  unsetenv("WATCHDOG_USEC");
  unlink(path.c_str());
}

TEST_F(Watchdog, ASystemdThatDoesNotReadHoldsNothingUp) {
  const std::string path = fmt::format("{}ipoib-deaf-{}", testing::TempDir(), getpid());
  const FileDescriptor systemd(socket(AF_UNIX, SOCK_DGRAM, 0));
  const sockaddr_un name = api::socket_address(path);
  ASSERT_EQ(bind(systemd.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name), 0);
  setenv("NOTIFY_SOCKET", path.c_str(), 1);
  for (int i = 0; i < 2000; ++i) ServiceManager::ready();  // more than its socket holds
  ServiceManager::stopping();
  std::array<char, 16> notice{};
  while (notice[0] != 'S') ASSERT_GT(recv(systemd.get(), notice.data(), notice.size(), 0), 0);
  EXPECT_STREQ(notice.data(), "STOPPING=1");
  ServiceManager::flush();
  unsetenv("NOTIFY_SOCKET");
  unlink(path.c_str());
}

}  // namespace
}  // namespace ipoib
