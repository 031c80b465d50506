#pragma once

#include <linux/netlink.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/handle.hpp"
#include "protocol/wire/bytes.hpp"

struct mnl_socket;

namespace ipoib::kernel {

// A message for the kernel, which grows as attributes are put in it.
class Request {
 public:
  // `header` is the family's own: ifinfomsg, rtmsg, tcmsg. NLM_F_REQUEST is implied.
  template <typename Header>
  Request(uint16_t type, uint16_t flags, const Header& header) {
    start(type, flags, bytes_of(header));
  }

  // The width of T is the width on the wire, so write put<uint32_t>(...) for a constant.
  template <typename T>
  Request& put(uint16_t type, const T& value) {
    return put_bytes(type, bytes_of(value));
  }
  Request& put_bytes(uint16_t type, Bytes value);
  Request& put_string(uint16_t type, const std::string& value);
  // What `fill` puts goes inside one attribute.
  Request& nest(uint16_t type, const std::function<void()>& fill);
  // Adds a record that, like rtnexthop, begins with a 16-bit length covering what `fill` puts.
  Request& record(Bytes header, const std::function<void()>& fill);

  nlmsghdr& header() { return *reinterpret_cast<nlmsghdr*>(buffer_.data()); }

 private:
  void start(uint16_t type, uint16_t flags, Bytes family_header);
  void make_room(size_t size);

  std::vector<uint8_t> buffer_;
};

// A view of a run of attributes, aligned to 4 bytes. What is cut short or too small reads as
// absent.
class Attributes {
 public:
  explicit Attributes(Bytes bytes = {}) : bytes_(bytes) {}

  std::optional<Bytes> find(uint16_t type) const;
  void for_each(std::function<void(uint16_t type, Bytes value)> visit) const;
  // Of a type that may repeat.
  std::vector<Bytes> all(uint16_t type) const;
  std::vector<std::string_view> strings(uint16_t type) const;
  template <typename T>
  std::optional<T> get(uint16_t type) const {
    return read_at<T>(find(type).value_or(Bytes{}));
  }
  std::string_view string(uint16_t type) const;
  Attributes nested(uint16_t type) const { return Attributes(find(type).value_or(Bytes{})); }

 private:
  // Removes the attributes up to and including the next of that type.
  std::optional<Bytes> take(uint16_t type);

  Bytes bytes_;
};

// A view of one message from the kernel.
struct Message {
  uint16_t type = 0;
  uint16_t flags = 0;
  uint32_t sequence = 0;
  uint32_t port = 0;
  Bytes payload;

  template <typename Header>
  std::optional<Header> header() const {
    return read_at<Header>(payload);
  }
  template <typename Header>
  Attributes attributes() const {
    return attributes_after(sizeof(Header));
  }
  Attributes attributes_after(size_t size) const;
};

// Removes the first message from a datagram, which must be aligned to 4 bytes.
std::optional<Message> take_message(Bytes& datagram);

// How a request ended.
struct Outcome {
  int error = 0;             // an errno, or 0
  std::string text;          // the errno in words, and the kernel's explanation if it gave one
  bool interrupted = false;  // a dump may have missed entries, because they changed under it
};

// The outcome, if this message ends a request.
std::optional<Outcome> parse_outcome(const Message& message);

// Throws "cannot <action>: <the kernel's reason>".
[[noreturn]] void refuse(std::string_view action, const Outcome& outcome);

// A socket that stays in the network namespace where it was made, whichever thread uses it.
class Netlink {
 public:
  using Reader = std::function<void(const Message&)>;

  explicit Netlink(int protocol = NETLINK_ROUTE);
  // False if the kernel was built without it. It may wait for a module to load.
  static bool is_supported(int protocol);

  // Sends a request and waits for its end. Replies, of a query or an NLM_F_DUMP, go to `reader`.
  Outcome attempt(Request request, const Reader& reader = {});
  // Sends them in one datagram, as a batch of nfnetlink needs, and returns the first refusal.
  // `on_end` hears of each request that Linux answers, by its index.
  Outcome attempt_all(std::vector<Request> requests,
                      const std::function<void(size_t, const Outcome&)>& on_end = {});
  // Like attempt(), but a refusal throws, by refuse().
  void require(Request request, std::string_view action, const Reader& reader = {});
  // Adds NLM_F_DUMP and throws like require(). False if the dump may have missed entries.
  bool dump(Request request, std::string_view action, const Reader& reader);

  // The kernel then filters dumps by the fields of the request's header.
  void check_strictly();

  // The rest is the asynchronous interface, for an event loop.
  int fd() const;
  // Replies carry this port; a notification carries that of whoever made the change.
  uint32_t port() const;
  // Subscribes to an RTNLGRP_ group.
  void join(int group);
  // Returns the sequence number that replies will carry.
  uint32_t send(Request request);

  struct Received {
    Bytes datagram;           // valid until the next call; empty if nothing was waiting
    bool overflowed = false;  // the kernel has discarded notifications
  };
  Received receive();

 private:
  static void close(mnl_socket* socket);

  Handle<mnl_socket, close> socket_;
  std::vector<uint8_t> buffer_;
  uint32_t sequence_ = 0;
};

}  // namespace ipoib::kernel
