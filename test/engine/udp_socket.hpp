#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <vector>

#include "base/error.hpp"
#include "base/handle.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

// On IPv4's port 9, in the calling thread's network namespace. It never waits.
class UdpSocket {
 public:
  UdpSocket() : fd_(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    const sockaddr_in own = at(IpAddress::any(Family::ipv4));
    if (bind(fd_.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) != 0) {
      throw Error("binding a UDP socket: {}", error_text());
    }
  }

  bool send(const IpAddress& to, size_t size = 64) const {
    const std::vector<uint8_t> payload(size);
    const sockaddr_in peer = at(to);
    return sendto(fd_.get(), payload.data(), size, 0, reinterpret_cast<const sockaddr*>(&peer),
                  sizeof peer) >= 0;
  }

  // Returns how many had come.
  size_t drain() const {
    size_t count = 0;
    while (recv(fd_.get(), nullptr, 0, 0) >= 0) ++count;
    return count;
  }

 private:
  static sockaddr_in at(const IpAddress& address) {
    return {AF_INET, htons(9), {htonl(address.to_v4())}};
  }

  FileDescriptor fd_;
};

}  // namespace ipoib
