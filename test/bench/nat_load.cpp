// Loads for a router that masquerades, each of which prints one number. `nat-rates` lays out the
// namespaces.
//
//   nat-load frames INTERFACE LAST_MAC_BYTE   CPU nanoseconds a packet, for 1,000 UDP flows
//   nat-load connections NAMESPACE_FILE       TCP connections a second, to a server there
#include <fcntl.h>
#include <fmt/format.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <sched.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <ctime>
#include <deque>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/handle.hpp"
#include "base/time.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr uint32_t client_address = 0xc0000202;  // 192.0.2.2
constexpr uint32_t server_address = 0xc6336402;  // 198.51.100.2
constexpr uint16_t server_port = 9;
constexpr Duration duration = 500ms;

int checked(int result, std::string_view what) {
  if (result < 0) throw Error("cannot {}: {}", what, error_text());
  return result;
}

template <typename Address>
const sockaddr* generic(const Address& address) {
  return reinterpret_cast<const sockaddr*>(&address);
}

// The router's work is done within the send, on this CPU.
double nanoseconds_per_frame(const char* interface, uint8_t last_mac_byte) {
  constexpr size_t flows = 1000;
  constexpr uint16_t payload = 64 - sizeof(Ipv4Header);
  using Frame = std::array<uint8_t, sizeof(EthernetHeader) + 64>;
  std::vector<Frame> frames(flows);
  std::vector<iovec> parts(flows);
  std::vector<mmsghdr> messages(flows);
  for (size_t i = 0; i < flows; ++i) {
    store(frames[i].data(), EthernetHeader{{{2, 0, 0, 0, 0, last_mac_byte}},
                                           {{2, 0, 0, 0, 0, 0xff}},
                                           uint16_t(EtherType::ipv4)});
    const MutableBytes packet = MutableBytes(frames[i]).subspan(sizeof(EthernetHeader));
    write_ip_header(packet, {IpAddress::v4(client_address), IpAddress::v4(server_address),
                             ip_protocol::udp, 64, payload});
    store(&packet[sizeof(Ipv4Header)], UdpHeader{uint16_t(0x8000 + i), server_port, payload, 0});
    parts[i] = {frames[i].data(), frames[i].size()};
    messages[i].msg_hdr = {.msg_iov = &parts[i], .msg_iovlen = 1};
  }
  const FileDescriptor raw(checked(socket(AF_PACKET, SOCK_RAW, 0), "open a packet socket"));
  const sockaddr_ll link{.sll_family = AF_PACKET, .sll_ifindex = int(if_nametoindex(interface))};
  checked(bind(raw.get(), generic(link), sizeof link), "bind");
  const auto send_all = [&] {
    return checked(sendmmsg(raw.get(), messages.data(), flows, 0), "send");
  };

  send_all();
  double sent = 0;
  const std::clock_t start = std::clock();
  for (const Instant end = Clock::now() + duration; Clock::now() < end;) sent += send_all();
  return 1e9 * double(std::clock() - start) / CLOCKS_PER_SEC / sent;
}

FileDescriptor listen_in(const char* space, const sockaddr_in& address) {
  const FileDescriptor own(checked(open("/proc/self/ns/net", O_RDONLY), "open the namespace"));
  const FileDescriptor other(checked(open(space, O_RDONLY), "open the server's namespace"));
  checked(setns(other.get(), CLONE_NEWNET), "enter the server's namespace");
  FileDescriptor listener(checked(socket(AF_INET, SOCK_STREAM, 0), "open a socket"));
  checked(setns(own.get(), CLONE_NEWNET), "return");
  const timeval patience{.tv_sec = 5};
  setsockopt(listener.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  checked(bind(listener.get(), generic(address), sizeof address), "bind");
  checked(listen(listener.get(), SOMAXCONN), "listen");
  return listener;
}

// Each is opened, accepted and closed by both ends. They are too few to use up the ports.
double connections_per_second(const char* server_space) {
  constexpr size_t total = 10'000;
  constexpr size_t at_once = 64;
  const sockaddr_in server{AF_INET, htons(server_port), {htonl(server_address)}};
  const FileDescriptor listener = listen_in(server_space, server);
  std::deque<FileDescriptor> clients;
  const Instant start = Clock::now();
  for (size_t opened = 0, accepted = 0; accepted < total; ++accepted) {
    for (; opened < std::min(total, accepted + at_once); ++opened) {
      const int client = clients
                             .emplace_back(checked(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0),
                                                   "open a socket"))
                             .get();
      if (connect(client, generic(server), sizeof server) != 0 && errno != EINPROGRESS) {
        throw Error("cannot connect: {}", error_text());
      }
    }
    close(checked(accept(listener.get(), nullptr, nullptr), "accept"));
    // Later than its own turn, in case they were accepted out of order.
    if (clients.size() > 2 * at_once) clients.pop_front();
  }
  return total / Seconds(Clock::now() - start).count();
}

}  // namespace
}  // namespace ipoib

int main(int count, char** words) try {
  const std::string_view mode = count > 1 ? words[1] : "";
  if (mode == "frames" && count == 4) {
    fmt::print("{:.1f}\n", ipoib::nanoseconds_per_frame(words[2], std::atoi(words[3])));
  } else if (mode == "connections" && count == 3) {
    fmt::print("{:.0f}\n", ipoib::connections_per_second(words[2]));
  } else {
    throw ipoib::Error("give `frames INTERFACE LAST_MAC_BYTE` or `connections NAMESPACE_FILE`");
  }
  return EXIT_SUCCESS;
} catch (const ipoib::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return EXIT_FAILURE;
}
