// For test/bench/wake: the first round trip after a pause, and the process that answers it.
//
//   round-trip echo                            answers UDP, from a blocking recvfrom
//   round-trip SAMPLES {udp|ping}:ADDRESS...    prints microseconds, as JSON
#include <arpa/inet.h>
#include <netinet/ip_icmp.h>

#include <array>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/handle.hpp"
#include "base/log.hpp"
#include "base/time.hpp"

namespace {

using namespace ipoib;

constexpr uint16_t echo_port = 7;
using Message = std::array<uint8_t, 64>;

void require(bool holds, std::string_view what) {
  if (!holds) throw Error("cannot {}: {}", what, error_text());
}

[[noreturn]] void echo() {
  const FileDescriptor server(socket(AF_INET, SOCK_DGRAM, 0));
  sockaddr_in peer{.sin_family = AF_INET, .sin_port = htons(echo_port)};
  auto* const address = reinterpret_cast<sockaddr*>(&peer);
  socklen_t size = sizeof peer;
  require(bind(server.get(), address, size) == 0, "bind the echo port");
  for (Message message;;) {
    const ssize_t length = recvfrom(server.get(), &message, sizeof message, 0, address, &size);
    if (length > 0) sendto(server.get(), &message, length, 0, address, size);
  }
}

// The embedded hosts answer only pings. A ping socket is used just as a UDP socket is.
FileDescriptor connect_to(const std::string& target) {
  sockaddr_in peer{.sin_family = AF_INET, .sin_port = htons(echo_port)};
  if (inet_pton(AF_INET, target.substr(target.find(':') + 1).c_str(), &peer.sin_addr) != 1) {
    throw Error("{} is not udp: or ping: and an IPv4 address", target);
  }
  FileDescriptor client(socket(AF_INET, SOCK_DGRAM, target.starts_with("ping") ? IPPROTO_ICMP : 0));
  const timeval patience{.tv_sec = 2};
  setsockopt(client.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  require(connect(client.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) == 0,
          "connect to " + target);
  return client;
}

Duration round_trip(const FileDescriptor& client) {
  Message message{ICMP_ECHO};
  const Instant start = Clock::now();
  require(send(client.get(), &message, sizeof message, 0) > 0, "send");
  require(recv(client.get(), &message, sizeof message, 0) > 0, "get an answer");
  return Clock::now() - start;
}

// The targets take turns, so that a disturbance affects them alike.
void measure(int samples, std::span<char*> targets) {
  std::vector<FileDescriptor> clients;
  for (const char* target : targets) round_trip(clients.emplace_back(connect_to(target)));
  for (int sample = 0; sample < samples; ++sample) {
    std::string line;
    for (const FileDescriptor& client : clients) {
      // It varies, so that it does not keep step with a timer of the daemon.
      std::this_thread::sleep_for(200ms + sample * 1300us % 20ms);
      line += fmt::format("{}{:.1f}", line.empty() ? "" : ", ", round_trip(client) / 1.0us);
    }
    fmt::print("[{}]\n", line);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::span words(argv + 1, argc - 1);
  if (words.size() == 1 && std::string_view(words[0]) == "echo") echo();
  if (words.size() < 2) throw Error("give `echo`, or a number of samples and targets");
  measure(std::stoi(words[0]), words.subspan(1));
  return 0;
} catch (const std::exception& error) {
  log::write(log::Level::error, error.what());
  return 1;
}
