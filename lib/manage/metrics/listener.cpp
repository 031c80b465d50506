#include "manage/metrics/listener.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

namespace ipoib::monitoring {
namespace {

void set_option(const Listener& listener, int level, int name, bool on) {
  const int value = on ? 1 : 0;
  setsockopt(listener.socket.get(), level, name, &value, sizeof value);
}

bool bind_and_listen(const Listener& listener) {
  const auto& [address, port] = listener.endpoint;
  const auto bind_to = [&](const auto& name) {
    return bind(listener.socket.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0;
  };
  const uint8_t* bytes = address.wire_bytes().data();
  const bool bound = address.is_v4()
                         ? bind_to(sockaddr_in{AF_INET, htons(port), load<in_addr>(bytes)})
                         : bind_to(sockaddr_in6{AF_INET6, htons(port), 0, load<in6_addr>(bytes)});
  return bound && listen(listener.socket.get(), SOMAXCONN) == 0;
}

[[noreturn]] void refuse(const Endpoint& endpoint, int cause) {
  if (cause == EADDRINUSE) {
    throw PortTaken(
        "cannot serve metrics on {}, which is taken: set another `port` under [metrics]",
        to_string(endpoint));
  }
  throw Error("cannot serve metrics on {} ({}): change `address` or `port` under [metrics]",
              to_string(endpoint), error_text(cause));
}

}  // namespace

std::string to_string(const Endpoint& endpoint) {
  return endpoint.address.is_v4() ? fmt::format("{}:{}", endpoint.address, endpoint.port)
                                  : fmt::format("[{}]:{}", endpoint.address, endpoint.port);
}

Listener listen_on(const Endpoint& endpoint, bool may_be_absent, const Listener* predecessor) {
  Listener listener{endpoint,
                    FileDescriptor(socket(endpoint.address.is_v4() ? AF_INET : AF_INET6,
                                          SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0))};
  if (!listener.socket) refuse(endpoint, errno);
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, true);
  set_option(listener, IPPROTO_IP, IP_FREEBIND, may_be_absent);
  // Only for this moment, so that nobody else can share the port.
  const auto share_port = [&](bool on) {
    if (predecessor == nullptr || predecessor->endpoint.port != endpoint.port) return;
    set_option(listener, SOL_SOCKET, SO_REUSEPORT, on);
    set_option(*predecessor, SOL_SOCKET, SO_REUSEPORT, on);
  };
  share_port(true);
  const int cause = bind_and_listen(listener) ? 0 : errno;
  share_port(false);
  if (cause != 0) refuse(endpoint, cause);
  return listener;
}

std::optional<Listener> adopt_listener(FileDescriptor socket) {
  sockaddr_storage name{};
  socklen_t size = sizeof name;
  if (getsockname(socket.get(), reinterpret_cast<sockaddr*>(&name), &size) != 0) return {};
  if (name.ss_family == AF_INET) {
    const auto ipv4 = load<sockaddr_in>(&name);
    return Listener{{IpAddress::v4(ntohl(ipv4.sin_addr.s_addr)), ntohs(ipv4.sin_port)},
                    std::move(socket)};
  }
  const auto ipv6 = load<sockaddr_in6>(&name);
  return Listener{{load<IpAddress>(&ipv6.sin6_addr), ntohs(ipv6.sin6_port)}, std::move(socket)};
}

}  // namespace ipoib::monitoring
