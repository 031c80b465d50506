#include "linux/netlink_thread.hpp"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include <array>
#include <utility>

#include "base/helper_cpus.hpp"

namespace ipoib::kernel {
namespace {

constexpr size_t batch_bytes = 64 << 10;

}  // namespace

NetlinkThread::NetlinkThread(std::initializer_list<int> groups, int buffer_bytes) {
  // The second lifts net.core.rmem_max, given the privilege. A small buffer only costs resyncs.
  for (const int option : {SO_RCVBUF, SO_RCVBUFFORCE}) {
    setsockopt(netlink_.fd(), SOL_SOCKET, option, &buffer_bytes, sizeof buffer_bytes);
  }
  for (const int group : groups) netlink_.join(group);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

NetlinkThread::~NetlinkThread() {
  thread_.request_stop();
  wake_.ring();
}

void NetlinkThread::pop() {
  batches_.pop();
  wake_.ring();
}

uint64_t NetlinkThread::flush() {
  const uint64_t count = ++flushes_asked_;
  wake_.ring();
  return count;
}

void NetlinkThread::dump(const Request& request) {
  dumps_.try_push(request);
  wake_.ring();
}

void NetlinkThread::run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "netlink");
  move_to_helper_cpus();
  for (bool has_failed = false; !has_failed && !stop.stop_requested();) {
    Batch* batch = batches_.back();
    if (batch == nullptr) {
      wait(/*for_socket=*/false);
      continue;
    }
    try {
      if (!fill(*batch)) {
        wait(/*for_socket=*/true);
        continue;
      }
    } catch (const std::exception&) {
      batch->failure = std::current_exception();
      has_failed = true;
    }
    batches_.push();
    bell_.ring();
  }
}

// False if there is nothing to tell.
bool NetlinkThread::fill(Batch& batch) {
  const uint64_t flushes = flushes_asked_.load();
  batch.messages.clear();
  batch.overflowed = batch.begins_dump = false;
  batch.flushes = flushes_answered_;
  while (true) {
    const auto [datagram, overflowed] = netlink_.receive();
    if (datagram.empty() && !overflowed) break;
    batch.messages.insert(batch.messages.end(), datagram.begin(), datagram.end());
    batch.messages.resize(NLMSG_ALIGN(batch.messages.size()));
    batch.overflowed = overflowed;
    if (overflowed || batch.messages.size() >= batch_bytes) return true;
  }
  batch.flushes = flushes;
  if (std::exchange(flushes_answered_, flushes) != flushes || !batch.messages.empty()) return true;
  std::optional<Request>* const waiting = dumps_.front();
  if (waiting == nullptr) return false;
  Request request = std::move(**waiting);
  dumps_.pop();
  netlink_.send(std::move(request));
  batch.begins_dump = true;
  return true;
}

void NetlinkThread::wait(bool for_socket) const {
  std::array<pollfd, 2> watched{{{wake_.fd(), POLLIN}, {netlink_.fd(), POLLIN}}};
  poll(watched.data(), for_socket ? 2 : 1, -1);
  wake_.clear();
}

}  // namespace ipoib::kernel
