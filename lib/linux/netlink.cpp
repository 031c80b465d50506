#include "linux/netlink.hpp"

#include <libmnl/libmnl.h>
#include <sys/socket.h>

#include <algorithm>
#include <iterator>
#include <limits>

#include "base/error.hpp"

namespace ipoib::kernel {
namespace {

// The kernel fills at most 32 KiB for a dump, unless a single message needs more.
constexpr size_t largest_datagram = 128 * 1024;

uint16_t attribute_length(size_t size) {
  if (size > std::numeric_limits<uint16_t>::max()) {
    throw Error("a netlink attribute of {} bytes is over the kernel's limit of 65535", size);
  }
  return uint16_t(size);
}

std::string_view until_null(Bytes value) {
  const std::string_view text(reinterpret_cast<const char*>(value.data()), value.size());
  return text.substr(0, text.find('\0'));
}

Attributes extended_ack(const Message& message) {
  if ((message.flags & NLM_F_ACK_TLVS) == 0) return Attributes();
  return message.type == NLMSG_DONE ? message.attributes<int>() : message.attributes<nlmsgerr>();
}

}  // namespace

void Request::start(uint16_t type, uint16_t flags, Bytes family_header) {
  buffer_.resize(256 + family_header.size());
  nlmsghdr* message = mnl_nlmsg_put_header(buffer_.data());
  message->nlmsg_type = type;
  message->nlmsg_flags = flags | NLM_F_REQUEST;
  std::memcpy(mnl_nlmsg_put_extra_header(message, family_header.size()), family_header.data(),
              family_header.size());
}

void Request::make_room(size_t size) {
  buffer_.resize(std::max(buffer_.size(), header().nlmsg_len + MNL_ALIGN(size)));
}

Request& Request::put_bytes(uint16_t type, Bytes value) {
  make_room(attribute_length(MNL_ATTR_HDRLEN + value.size()));
  mnl_attr_put(&header(), type, value.size(), value.empty() ? buffer_.data() : value.data());
  return *this;
}

Request& Request::put_string(uint16_t type, const std::string& value) {
  return put_bytes(type, {reinterpret_cast<const uint8_t*>(value.c_str()), value.size() + 1});
}

Request& Request::nest(uint16_t type, const std::function<void()>& fill) {
  return record(bytes_of(nlattr{.nla_type = uint16_t(type | NLA_F_NESTED)}), fill);
}

Request& Request::record(Bytes record_header, const std::function<void()>& fill) {
  make_room(record_header.size());
  const size_t offset = header().nlmsg_len;  // not a pointer: `fill` may move the buffer
  std::memcpy(mnl_nlmsg_put_extra_header(&header(), record_header.size()), record_header.data(),
              record_header.size());
  fill();
  store(&buffer_[offset], attribute_length(header().nlmsg_len - offset));
  return *this;
}

std::optional<Bytes> Attributes::take(uint16_t type) {
  while (true) {
    const Bytes rest = bytes_;
    const auto* attribute = reinterpret_cast<const nlattr*>(rest.data());
    if (!mnl_attr_ok(attribute, int(rest.size()))) return std::nullopt;
    bytes_ = rest.subspan(std::min<size_t>(rest.size(), MNL_ALIGN(attribute->nla_len)));
    if (mnl_attr_get_type(attribute) == type) {
      return rest.subspan(MNL_ATTR_HDRLEN, mnl_attr_get_payload_len(attribute));
    }
  }
}

std::optional<Bytes> Attributes::find(uint16_t type) const { return Attributes(*this).take(type); }

void Attributes::for_each(std::function<void(uint16_t, Bytes)> visit) const {
  const auto call = [](const nlattr* attribute, void* callee) {
    const Bytes value(static_cast<const uint8_t*>(mnl_attr_get_payload(attribute)),
                      mnl_attr_get_payload_len(attribute));
    (*static_cast<decltype(visit)*>(callee))(mnl_attr_get_type(attribute), value);
    return MNL_CB_OK;
  };
  mnl_attr_parse_payload(bytes_.data(), bytes_.size(), call, &visit);
}

std::string_view Attributes::string(uint16_t type) const {
  return until_null(find(type).value_or(Bytes{}));
}

std::vector<Bytes> Attributes::all(uint16_t type) const {
  std::vector<Bytes> found;
  Attributes rest = *this;
  while (const auto value = rest.take(type)) found.push_back(*value);
  return found;
}

std::vector<std::string_view> Attributes::strings(uint16_t type) const {
  std::vector<std::string_view> found;
  std::ranges::transform(all(type), std::back_inserter(found), until_null);
  return found;
}

Attributes Message::attributes_after(size_t size) const {
  return Attributes(payload.subspan(std::min<size_t>(payload.size(), MNL_ALIGN(size))));
}

std::optional<Message> take_message(Bytes& datagram) {
  // mnl_nlmsg_ok() accepts a length of 2 GiB or more, which it takes for negative.
  const auto header = read_at<nlmsghdr>(datagram);
  if (!header || header->nlmsg_len < sizeof(nlmsghdr) || header->nlmsg_len > datagram.size()) {
    return std::nullopt;
  }
  const Bytes payload = datagram.first(header->nlmsg_len).subspan(sizeof(nlmsghdr));
  datagram = datagram.subspan(std::min<size_t>(datagram.size(), MNL_ALIGN(header->nlmsg_len)));
  return Message{header->nlmsg_type, header->nlmsg_flags, header->nlmsg_seq, header->nlmsg_pid,
                 payload};
}

std::optional<Outcome> parse_outcome(const Message& message) {
  if (message.type != NLMSG_ERROR && message.type != NLMSG_DONE) return std::nullopt;
  const int code = message.header<int>().value_or(0);
  if (code >= 0) return Outcome{};
  Outcome outcome{.error = -std::max(code, -std::numeric_limits<int>::max())};
  outcome.text = error_text(outcome.error);
  const std::string_view reason = extended_ack(message).string(NLMSGERR_ATTR_MSG);
  if (!reason.empty()) outcome.text += fmt::format(" ({})", reason);
  return outcome;
}

void refuse(std::string_view action, const Outcome& outcome) {
  throw Error("cannot {}: {}{}", action, outcome.text,
              outcome.error == EPERM ? "; run as root or with CAP_NET_ADMIN" : "");
}

Netlink::Netlink(int protocol)
    : socket_(mnl_socket_open2(protocol, SOCK_CLOEXEC | SOCK_NONBLOCK)), buffer_(largest_datagram) {
  if (!socket_ || mnl_socket_bind(socket_.get(), 0, MNL_SOCKET_AUTOPID) != 0) {
    throw Error("cannot open a netlink socket: {}", error_text());
  }
  int on = 1;
  for (const int option : {NETLINK_EXT_ACK, NETLINK_CAP_ACK}) {
    if (mnl_socket_setsockopt(socket_.get(), option, &on, sizeof on) != 0) {
      throw Error("cannot ask netlink for explanations: {}", error_text());
    }
  }
}

bool Netlink::is_supported(int protocol) {
  const FileDescriptor probe(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol));
  return probe || errno != EPROTONOSUPPORT;
}

void Netlink::close(mnl_socket* socket) { mnl_socket_close(socket); }

int Netlink::fd() const { return mnl_socket_get_fd(socket_.get()); }

uint32_t Netlink::port() const { return mnl_socket_get_portid(socket_.get()); }

void Netlink::check_strictly() {
  int on = 1;
  if (mnl_socket_setsockopt(socket_.get(), NETLINK_GET_STRICT_CHK, &on, sizeof on) != 0) {
    throw Error("cannot ask netlink to filter dumps: {}", error_text());
  }
}

void Netlink::join(int group) {
  if (mnl_socket_setsockopt(socket_.get(), NETLINK_ADD_MEMBERSHIP, &group, sizeof group) != 0) {
    throw Error("cannot join netlink group {}: {}", group, error_text());
  }
}

uint32_t Netlink::send(Request request) {
  nlmsghdr& header = request.header();
  header.nlmsg_seq = ++sequence_;
  if (mnl_socket_sendto(socket_.get(), &header, header.nlmsg_len) < 0) {
    throw Error("cannot write to netlink: {}", error_text());
  }
  return sequence_;
}

Netlink::Received Netlink::receive() {
  const ssize_t size = mnl_socket_recvfrom(socket_.get(), buffer_.data(), buffer_.size());
  if (size >= 0) return {.datagram = Bytes(buffer_).first(size)};
  if (errno == EAGAIN) return {};
  if (errno == ENOBUFS || errno == ENOSPC) return {.overflowed = true};  // ENOSPC: cut short
  throw Error("cannot read from netlink: {}", error_text());
}

// The kernel answers within the system call that asks, so there is never anything to wait for.
Outcome Netlink::attempt(Request request, const Reader& reader) {
  request.header().nlmsg_flags |= NLM_F_ACK;
  const uint32_t sequence = send(std::move(request));
  bool interrupted = false;
  for (Bytes datagram = receive().datagram; !datagram.empty(); datagram = receive().datagram) {
    while (const auto message = take_message(datagram)) {
      if (message->sequence != sequence) continue;
      interrupted |= (message->flags & NLM_F_DUMP_INTR) != 0;
      if (auto outcome = parse_outcome(*message)) {
        outcome->interrupted = interrupted;
        return *outcome;
      }
      if (reader) reader(*message);
    }
  }
  return {.error = ENOBUFS, .text = "the kernel's answer was lost"};
}

Outcome Netlink::attempt_all(std::vector<Request> requests,
                             const std::function<void(size_t, const Outcome&)>& on_end) {
  const uint32_t first_sequence = sequence_ + 1;
  std::vector<uint8_t> batch;
  for (Request& request : requests) {
    nlmsghdr& header = request.header();
    header.nlmsg_seq = ++sequence_;
    const auto* bytes = reinterpret_cast<const uint8_t*>(&header);
    batch.insert(batch.end(), bytes, bytes + header.nlmsg_len);
  }
  // The kernel refuses a datagram that is larger than the send buffer.
  const int size = int(batch.size()) + 1024;
  for (const int option : {SO_SNDBUF, SO_SNDBUFFORCE}) {
    setsockopt(fd(), SOL_SOCKET, option, &size, sizeof size);
  }
  if (mnl_socket_sendto(socket_.get(), batch.data(), batch.size()) < 0) {
    return {.error = errno, .text = error_text()};
  }
  Outcome first;
  for (Received got = receive(); got.overflowed || !got.datagram.empty(); got = receive()) {
    while (const auto message = take_message(got.datagram)) {
      const std::optional<Outcome> outcome = parse_outcome(*message);
      const uint32_t index = message->sequence - first_sequence;
      if (outcome && on_end && index < requests.size()) on_end(index, *outcome);
      if (outcome && first.error == 0) first = *outcome;
    }
  }
  return first;
}

void Netlink::require(Request request, std::string_view action, const Reader& reader) {
  const Outcome outcome = attempt(std::move(request), reader);
  if (outcome.error != 0) refuse(action, outcome);
}

bool Netlink::dump(Request request, std::string_view action, const Reader& reader) {
  request.header().nlmsg_flags |= NLM_F_DUMP;
  const Outcome outcome = attempt(std::move(request), reader);
  if (outcome.error != 0) refuse(action, outcome);
  return !outcome.interrupted;
}

}  // namespace ipoib::kernel
