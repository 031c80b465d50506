#include <linux/if_tun.h>
#include <net/if.h>
#include <rte_cycles.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include <algorithm>

#include "base/error.hpp"
#include "device/buffers.hpp"
#include "device/poll_pacer.hpp"
#include "ethernet/owners.hpp"
#include "host/host_frames.hpp"
#include "host/paths.hpp"
#include "linux/tap.hpp"
#include "offload/gro.hpp"
#include "offload/gso.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

constexpr unsigned most_queues = 16;
constexpr unsigned most_tap_segments = 64;

Drop reason_for(int error) noexcept {
  if (error == EIO) return Drop::interface_down;
  return error == EAGAIN ? Drop::send_queue_full : Drop::send_failed;
}

class TapQueue final : public MbufQueue {
 public:
  TapQueue(int fd, const HostSettings& settings, const HostFramer& framer, QueueContext context)
      : fd_(fd),
        interface_(settings.interface),
        framer_(framer),
        drops_(*context.drops),
        pacer_(rte_get_tsc_hz()),
        gso_(context, settings.interface) {}

  unsigned receive(rte_mbuf** packets) noexcept override {
    const uint64_t now = rte_rdtsc();
    if (!pacer_.is_due(now)) return 0;
    unsigned count = 0;
    for (unsigned frames = 0; frames < burst_size && count < burst_size; ++frames) {
      if (gso_.is_empty() && !read_frame(now)) break;
      count += gso_.take({packets + count, burst_size - count});
    }
    return framer_.strip({packets, count}, drops_);
  }

  unsigned send(InterfaceId /*interface*/, Burst packets,
                const NextHop* /*hops*/) noexcept override {
    Gro gro(packets);
    unsigned sent = 0;
    for (Run run; gro.next(run);) sent += write_run(run);
    rte_pktmbuf_free_bulk(packets.data(), packets.size());
    // The kernel often answers within the write.
    pacer_.expect_packets();
    return sent;
  }

  void before_sleep(Sleep& sleep) noexcept override { sleep_number_ = sleep.wake_on(fd_); }
  void after_sleep(const Sleep& sleep) noexcept override {
    if (sleep.what_happened(sleep_number_) != 0) pacer_.expect_packets();
  }

 private:
  bool read_frame(uint64_t now) noexcept {
    const ssize_t length = read(fd_, buffer_.data(), buffer_.size());
    if (length <= 0) {
      pacer_.found_nothing(now);
      return false;
    }
    pacer_.expect_packets();
    gso_.begin(MutableBytes(buffer_).first(length));
    return true;
  }

  unsigned write_run(Run& run) noexcept {
    const rte_mbuf* first = run.packets[0];
    if (first->nb_segs > most_tap_segments) {
      drops_.count_on(interface_, Drop::too_many_segments);
      return 0;
    }
    struct {
      VnetHeader request;
      std::array<uint8_t, sizeof(EthernetHeader)> ethernet;
    } front{run.request};
    if (!is_frame(first)) framer_.write_header(front.ethernet.data(), first);
    std::array<iovec, 2 + std::max(most_tap_segments, burst_size)> parts;
    int used = 0;
    parts[used++] = {&front, is_frame(first) ? sizeof front.request : sizeof front};
    parts[used++] = {run.headers.data(), run.headers_size};
    for (const rte_mbuf* packet : std::span(run.packets).first(run.count)) {
      for (; packet != nullptr; packet = packet->next) {
        parts[used++] = {data_of(packet) + run.headers_size, packet->data_len - run.headers_size};
      }
    }
    if (writev(fd_, parts.data(), used) >= 0) return run.count;
    drops_.count_on(interface_, reason_for(errno), run.count);
    return 0;
  }

  int fd_;
  InterfaceId interface_;
  const HostFramer& framer_;
  Drops& drops_;
  PollPacer pacer_;
  size_t sleep_number_ = 0;
  Gso gso_;
  Gso::Buffer buffer_{};
};

FileDescriptor open_queue(const std::string& name) {
  FileDescriptor file = kernel::open_tap_queue(name);
  constexpr unsigned long offloads = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN;
  // virtio-user may have had the TAP before, with a longer header.
  const int header_size = sizeof(VnetHeader);
  if (ioctl(file.get(), TUNSETVNETHDRSZ, &header_size) != 0 ||
      ioctl(file.get(), TUNSETOFFLOAD, offloads) != 0) {
    throw Error("cannot set the offloads of {}: {}", name, error_text());
  }
  return file;
}

class TapPort final : public HostPort {
 public:
  explicit TapPort(const HostSettings& settings) : settings_(settings), framer_(settings) {
    const unsigned count = settings.small ? 1 : std::clamp(settings.workers, 1U, most_queues);
    while (files_.size() < count) files_.push_back(open_queue(settings.name));
    ifindex_ = if_nametoindex(settings.name.c_str());
    if (ifindex_ == 0) throw Error("cannot find {}: {}", settings.name, error_text());
  }

  void start(std::span<const QueueContext> workers) override {
    for (const QueueContext& owner : queue_owners(workers, settings_.first_worker, queue_count())) {
      queues_.push_back(
          std::make_unique<TapQueue>(files_[queues_.size()].get(), settings_, framer_, owner));
    }
  }

  unsigned queue_count() const override { return files_.size(); }
  MbufQueue& queue(unsigned index) override { return *queues_[index]; }
  void set_mac(const MacAddress& mac) override { framer_.set_mac(mac); }
  unsigned ifindex() const override { return ifindex_; }
  HostPath kind() const override { return HostPath::tap; }

 private:
  HostSettings settings_;
  HostFramer framer_;
  std::vector<FileDescriptor> files_;
  unsigned ifindex_ = 0;
  std::vector<std::unique_ptr<TapQueue>> queues_;
};

}  // namespace

std::unique_ptr<HostPort> make_tap_port(const HostSettings& settings) {
  return std::make_unique<TapPort>(settings);
}

}  // namespace ipoib
