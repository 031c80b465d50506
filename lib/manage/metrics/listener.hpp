#pragma once

#include <optional>
#include <string>

#include "base/error.hpp"
#include "base/handle.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib::monitoring {

struct Endpoint {
  IpAddress address;
  uint16_t port = 0;

  bool operator==(const Endpoint&) const = default;
};

std::string to_string(const Endpoint& endpoint);

class PortTaken : public Error {
 public:
  using Error::Error;
};

// A listening TCP socket.
struct Listener {
  Endpoint endpoint;
  FileDescriptor socket;
};

// Throws PortTaken or another Error. With `may_be_absent`, the host need not have the address yet.
// `predecessor`, which may be null, is about to close and so is not in the way.
Listener listen_on(const Endpoint& endpoint, bool may_be_absent, const Listener* predecessor);

// Of a socket that another process has left listening. Nothing if it is none.
std::optional<Listener> adopt_listener(FileDescriptor socket);

}  // namespace ipoib::monitoring
