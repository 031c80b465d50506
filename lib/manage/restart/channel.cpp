#include "manage/restart/channel.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "base/error.hpp"
#include "manage/restart/descriptors.hpp"

namespace ipoib::restart {
namespace {

// A message is a run of descriptors, the last of which is a file that holds its values as CBOR.
// Each datagram has some of them, and one byte that says whether more follow.
struct Datagram : Pinned {
  static constexpr size_t most_descriptors = 253;  // the kernel's SCM_MAX_FD

  uint8_t has_more = 0;
  iovec payload{&has_more, sizeof has_more};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
  msghdr header{.msg_iov = &payload,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

bool send_descriptors(int socket, std::span<const int> all) {
  while (!all.empty()) {
    const auto some = all.first(std::min(all.size(), Datagram::most_descriptors));
    all = all.subspan(some.size());
    Datagram datagram;
    datagram.has_more = all.empty() ? 0 : 1;
    cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
    rights->cmsg_len = CMSG_LEN(some.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), some.data(), some.size_bytes());
    datagram.header.msg_controllen = CMSG_SPACE(some.size_bytes());
    if (sendmsg(socket, &datagram.header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) return false;
  }
  return true;
}

// Empty unless they all came.
std::vector<FileDescriptor> receive_descriptors(int socket) {
  std::vector<FileDescriptor> all;
  while (true) {
    Datagram datagram;
    if (recvmsg(socket, &datagram.header, MSG_CMSG_CLOEXEC) <= 0) return {};
    const cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
    if (rights == nullptr) return {};
    std::vector<int> some((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(some.data(), CMSG_DATA(rights), some.size() * sizeof(int));
    for (const int fd : some) all.emplace_back(fd);
    if ((datagram.header.msg_flags & MSG_CTRUNC) != 0) return {};
    if (datagram.has_more == 0) return all;
  }
}

}  // namespace

api::Json Message::attach(const FileDescriptor& descriptor) {
  if (!descriptor) return nullptr;
  descriptors_.push_back(duplicate(descriptor.get()));
  return descriptors_.size() - 1;
}

FileDescriptor Message::take(const api::Json& value) {
  return value.is_null() ? FileDescriptor() : std::move(descriptors_.at(value.get<size_t>()));
}

std::pair<Channel, Channel> Channel::make_pair() {
  std::array<int, 2> ends{};
  // Not SOCK_SEQPACKET, which reports a reset before what the other end sent as it closed.
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("cannot make a socket pair: {}", error_text());
  }
  return {Channel(FileDescriptor(ends[0])), Channel(FileDescriptor(ends[1]))};
}

bool Channel::send(const Message& message) const {
  const std::vector<uint8_t> bytes = api::Json::to_cbor(message.values_);
  const FileDescriptor file(memfd_create("restart-message", MFD_CLOEXEC));
  if (write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) return false;
  std::vector<int> descriptors;
  descriptors.reserve(message.descriptors_.size() + 1);
  for (const FileDescriptor& each : message.descriptors_) descriptors.push_back(each.get());
  descriptors.push_back(file.get());
  return send_descriptors(fd(), descriptors);
}

std::optional<Message> Channel::receive(Duration patience) const {
  pollfd socket{.fd = fd(), .events = POLLIN};
  if (poll(&socket, 1, int(patience / 1ms)) <= 0) return std::nullopt;
  std::vector<FileDescriptor> descriptors = receive_descriptors(fd());
  if (descriptors.empty()) return std::nullopt;
  Message message(api::Json::from_cbor(contents_of(descriptors.back())));
  descriptors.pop_back();
  message.descriptors_ = std::move(descriptors);
  return message;
}

bool Channel::is_closed() const { return has_hung_up(socket_); }

}  // namespace ipoib::restart
