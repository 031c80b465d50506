#pragma once

#include <xdp/xsk.h>

#include <string>
#include <vector>

#include "device/queue.hpp"

namespace ipoib {

// An AF_XDP socket on one queue of a NIC, with frames of its own. It is in copy mode: in zero-copy
// mode the kernel's traffic would need our frames too, and would stop whenever the daemon did.
// Apart from missed() and was_unbound(), only one worker may use it.
class XdpSocket : Pinned {
 public:
  struct Depths {
    uint32_t receive = 0;  // powers of two
    uint32_t send = 0;     // 0 if it never sends
  };

  // Throws Error.
  XdpSocket(const std::string& nic, uint32_t queue, Depths depths);

  int fd() const { return xsk_socket__fd(socket_.get()); }
  // Frames that found it full.
  uint64_t missed() const;
  // True once, after the NIC has left the network namespace, however briefly.
  bool was_unbound() const;

  // Copies frames into mbufs, and returns how many.
  unsigned receive(Burst out, const QueueContext& context) noexcept;
  // Copies as many frames as there is room for, and returns how many.
  unsigned post(Burst frames) noexcept;
  bool has_unsent() const noexcept;
  // Has the kernel send what was posted. Returns how many of those the NIC dropped.
  unsigned flush() noexcept;

 private:
  struct Unmap {
    size_t size;
    void operator()(uint8_t* start) const;
  };

  int open(const std::string& nic, uint32_t queue);
  void reclaim() noexcept;

  Depths depths_;
  std::unique_ptr<uint8_t, Unmap> frames_;  // those for receiving come first
  xsk_ring_prod fill_{};
  xsk_ring_cons received_{};
  xsk_ring_prod to_send_{};
  xsk_ring_cons completed_{};
  std::vector<uint64_t> spare_;  // frames for sending
  uint32_t spare_count_ = 0;
  Handle<xsk_umem, xsk_umem__delete> umem_;
  Handle<xsk_socket, xsk_socket__delete> socket_;
};

}  // namespace ipoib
