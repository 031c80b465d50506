// For test/bench/large-table: asks for an address by ARP every 2 ms until its input ends, and
// prints the longest wait for an answer, in milliseconds. Only the control core answers ARP. It
// also prints the most CPU time that the daemon's took in one wait, which other loads do not
// inflate.
//
//   COMMAND | arp-wait INTERFACE FROM TO PID
#include <arpa/inet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/if_ether.h>
#include <netpacket/packet.h>
#include <poll.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/handle.hpp"
#include "base/log.hpp"
#include "base/system_files.hpp"
#include "base/time.hpp"

namespace {

using namespace ipoib;

void require(bool holds, std::string_view what) {
  if (!holds) throw Error("cannot {}: {}", what, error_text());
}

class Asker {
 public:
  Asker(const char* interface, const char* from, const char* to) {
    link_.sll_ifindex = int(if_nametoindex(interface));
    socklen_t size = sizeof link_;
    require(bind(socket_.get(), link(), size) == 0, "bind a packet socket");
    require(getsockname(socket_.get(), link(), &size) == 0, "find the interface's address");
    std::copy_n(link_.sll_addr, ETH_ALEN, request_.arp_sha);
    std::fill_n(link_.sll_addr, ETH_ALEN, 0xff);
    if (inet_pton(AF_INET, from, request_.arp_spa) != 1 ||
        inet_pton(AF_INET, to, request_.arp_tpa) != 1) {
      throw Error("give two IPv4 addresses");
    }
    const timeval patience{.tv_usec = 100'000};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  }

  Duration wait() {
    ether_arp heard{};
    while (recv(socket_.get(), &heard, sizeof heard, MSG_DONTWAIT) > 0) {
    }
    const Instant start = Clock::now();
    while (Clock::now() < start + 60s) {
      require(sendto(socket_.get(), &request_, sizeof request_, 0, link(), sizeof link_) > 0,
              "send");
      while (recv(socket_.get(), &heard, sizeof heard, 0) > 0) {
        if (heard.arp_op == htons(ARPOP_REPLY)) return Clock::now() - start;
      }
    }
    throw Error("no answer for a minute");
  }

 private:
  sockaddr* link() { return reinterpret_cast<sockaddr*>(&link_); }

  FileDescriptor socket_{socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  sockaddr_ll link_{.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ARP)};
  ether_arp request_{{htons(ARPHRD_ETHER), htons(ETH_P_IP), ETH_ALEN, 4, htons(ARPOP_REQUEST)}};
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) throw Error("give an interface, two addresses and the daemon's PID");
  Asker asker(argv[1], argv[2], argv[3]);
  const Path schedstat = fmt::format("/proc/{0}/task/{0}/schedstat", argv[4]);
  const auto cpu_time = [&] { return 1ns * int64_t(number_in(schedstat).value_or(0)); };
  Duration longest{};
  Duration most_cpu{};
  pollfd input{.fd = STDIN_FILENO};
  do {
    const Duration before = cpu_time();
    longest = std::max(longest, asker.wait());
    most_cpu = std::max<Duration>(most_cpu, cpu_time() - before);
  } while (poll(&input, 1, 2) == 0);
  fmt::print("{:.1f} {:.1f}\n", longest / 1.0ms, most_cpu / 1.0ms);
  return 0;
} catch (const std::exception& error) {
  log::write(log::Level::error, error.what());
  return 1;
}
