// The metrics port, on loopback. The test's own thread is the control core.
#include "manage/metrics/monitor.hpp"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <future>
#include <thread>

#include "engine/site_test.hpp"

namespace ipoib::monitoring {
namespace {

constexpr std::string_view scrape_request = "GET /metrics HTTP/1.1\r\nHost: gateway\r\n\r\n";

// On a port of the kernel's choice.
Listener any_listener() {
  Listener listener = listen_on({ip("127.0.0.1"), 0}, true, nullptr);
  sockaddr_in name{};
  socklen_t size = sizeof name;
  getsockname(listener.socket.get(), reinterpret_cast<sockaddr*>(&name), &size);
  listener.endpoint.port = ntohs(name.sin_port);
  return listener;
}

class WebClient {
 public:
  WebClient(uint16_t port, std::string_view request, const char* address = "127.0.0.1") {
    const sockaddr_in name{AF_INET, htons(port), {htonl(ip(address).to_v4())}};
    const timeval patience{.tv_sec = 60};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (connect(socket_.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0) return;
    send(socket_.get(), request.data(), request.size(), MSG_NOSIGNAL);
  }

  std::string read_all() const {
    std::string text;
    std::array<char, 4096> block{};
    for (ssize_t count = 0; (count = recv(socket_.get(), block.data(), block.size(), 0)) > 0;) {
      text.append(block.data(), count);
    }
    return text;
  }

  bool was_dropped(Duration patience = 0s) const {
    pollfd event{.fd = socket_.get(), .events = POLLRDHUP};
    return poll(&event, 1, int(patience / 1ms)) == 1;
  }

 private:
  FileDescriptor socket_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
};

class MetricsPort : public SiteTest {
 protected:
  static config::Config listening(std::optional<uint16_t> on, const char* address = "127.0.0.1") {
    return {.metrics = {.address = ip(address), .port = on}};
  }

  std::string ask(uint16_t on, std::string_view request, const char* address = "127.0.0.1") {
    auto reply =
        std::async(std::launch::async, [=] { return WebClient(on, request, address).read_all(); });
    while (reply.wait_for(2ms) != std::future_status::ready) monitor->advance(site.engine());
    return reply.get();
  }

  bool serves(uint16_t on, const char* address = "127.0.0.1") {
    return contains(ask(on, scrape_request, address),
                    "ipoib_interface_up{interface=\"fabric0\"} 1");
  }

  Site& site = running({}, 0);
  uint16_t port = any_listener().endpoint.port;
  std::optional<Monitor> monitor{std::in_place, listening(port), std::nullopt};
};

TEST_F(MetricsPort, AnswersAScrapeAndRefusesTheRest) {
  EXPECT_TRUE(contains(ask(port, scrape_request), "Content-Type: text/plain; version=0.0.4"));
  EXPECT_TRUE(contains(ask(port, "GET / HTTP/1.0\r\n\r\n"), " 404 "));
  EXPECT_TRUE(
      contains(ask(port, "POST /metrics HTTP/1.0\r\nContent-Length: 99999999\r\n\r\n"), " 405 "));
  EXPECT_FALSE(contains(ask(port, "\x16\x03\x01nonsense\r\n\r\n"), "ipoib"));
  const std::string endless =
      "GET /metrics HTTP/1.1\r\nA: " + std::string(HttpServer::max_request_size, 'a');
  EXPECT_TRUE(WebClient(port, endless).was_dropped(HttpServer::idle_timeout / 2));
  EXPECT_TRUE(serves(port));
}

TEST_F(MetricsPort, ASuccessorTakesOverTheListenerAndThoseWhoWait) {
  FileDescriptor listener = monitor->copy_listener();
  monitor.reset();
  const WebClient waiting(port, "GET / HTTP/1.0\r\n\r\n");
  monitor.emplace(listening(port), std::nullopt, std::move(listener));
  EXPECT_TRUE(contains(waiting.read_all(), " 404 "));
  EXPECT_TRUE(serves(port));

  const FileDescriptor of_predecessor = monitor->copy_listener();
  monitor.emplace(listening(port, "127.0.0.2"), std::nullopt, monitor->copy_listener());
  EXPECT_TRUE(serves(port, "127.0.0.2"));
}

TEST_F(MetricsPort, StuckClientsGiveWayToARealOne) {
  std::vector<WebClient> stuck;
  stuck.reserve(4 * HttpServer::max_clients);
  for (size_t i = 0; i < 4 * HttpServer::max_clients; ++i) {
    stuck.emplace_back(port, i % 2 == 0 ? "" : "GET /metr");
  }
  const Instant began = Clock::now();
  EXPECT_TRUE(serves(port));
  EXPECT_LT(Clock::now() - began, HttpServer::idle_timeout / 2) << "it waited for their timeout";
  const auto is_held = [](const WebClient& client) { return !client.was_dropped(); };
  EXPECT_EQ(std::ranges::count_if(stuck, is_held), HttpServer::max_clients - 1);
}

TEST_F(MetricsPort, AStuckControlCoreIsAFailedScrape) {
  EXPECT_TRUE(contains(WebClient(port, scrape_request).read_all(), " 503 "));
  EXPECT_TRUE(serves(port));
}

TEST_F(MetricsPort, ClosingWaitsForNoClient) {
  const WebClient silent(port, "");
  const WebClient waiting(port, scrape_request);
  std::this_thread::sleep_for(100ms);
  const Instant began = Clock::now();
  monitor.reset();
  EXPECT_LT(Clock::now() - began, Sampler::patience * 3 / 4);
  EXPECT_TRUE(silent.was_dropped(5s));
}

TEST_F(MetricsPort, AFloodCostsTheControlCoreTenSnapshotsASecond) {
  Sampler sampler;
  const Instant began = Clock::now();
  auto taken = std::async(std::launch::async, [&] {
    while (Clock::now() - began < 300ms) sampler.fetch();
  });
  while (taken.wait_for(1ms) != std::future_status::ready) sampler.serve(site.engine());
  EXPECT_GE(sampler.serial(), 1U);
  EXPECT_LE(sampler.serial(), 1 + (Clock::now() - began) / Sampler::shortest_life);
}

TEST_F(MetricsPort, ATakenDefaultIsSaidOnceAndTakenUpLater) {
  std::optional other(any_listener());
  const uint16_t taken = other->endpoint.port;
  monitor.emplace(listening({}), taken);
  EXPECT_EQ(site.logged("which is taken"), 0U) << "the start may yet fail";
  monitor->advance(site.engine());
  monitor->reload(listening({}), [] {});
  monitor->advance(site.engine());
  EXPECT_EQ(site.logged("which is taken"), 1U);
  EXPECT_THROW(Monitor(listening(taken), std::nullopt), PortTaken);
  other.reset();
  monitor->reload(listening({}), [] {});
  EXPECT_TRUE(serves(taken));
}

TEST_F(MetricsPort, AFailedReloadChangesNothing) {
  const Listener other = any_listener();
  const auto never = [] { ADD_FAILURE() << "the rest was reloaded"; };
  EXPECT_THROW(monitor->reload(listening(other.endpoint.port), never), Error);
  EXPECT_THROW(monitor->reload(listening(port, "192.0.2.77"), never), Error);
  const uint16_t spare = any_listener().endpoint.port;
  EXPECT_THROW(monitor->reload(listening(spare), [] { throw Error("refused"); }), Error);
  EXPECT_TRUE(serves(port));
  EXPECT_NO_THROW(listen_on({ip("127.0.0.1"), spare}, true, nullptr));
}

TEST_F(MetricsPort, AReloadMovesItOrTurnsItOff) {
  monitor->reload(listening(port, "127.0.0.2"), [] {});
  EXPECT_TRUE(serves(port, "127.0.0.2"));
  EXPECT_THROW(listen_on({ip("127.0.0.2"), port}, true, nullptr), PortTaken);
  EXPECT_NO_THROW(listen_on({ip("127.0.0.1"), port}, true, nullptr));
  monitor->reload({.metrics = {.enabled = false, .port = port}}, [] {});
  EXPECT_NO_THROW(listen_on({ip("127.0.0.2"), port}, true, nullptr));
}

}  // namespace
}  // namespace ipoib::monitoring
