#include "infiniband/verbs/mad_port.hpp"

#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_cm.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_types.h>

#include <array>
#include <cstddef>

#include "base/error.hpp"

namespace ipoib::hca::verbs {
namespace {

constexpr uint8_t class_version = 2;  // of both the SA and the CM
// The kernel drops a response unless its request is still waiting.
constexpr int sa_patience_ms = 5000;
constexpr size_t low_tid_offset = offsetof(umad_hdr, tid) + 4;

struct Buffer {
  void* get() { return bytes.data(); }
  alignas(ib_user_mad) std::array<uint8_t, sizeof(ib_user_mad) + sizeof(Mad)> bytes{};
};

// Returns a negative number on failure.
int register_agent(int fd, uint8_t management_class, std::optional<uint8_t> unsolicited_method) {
  std::array<long, 16 / sizeof(long)> methods{};
  if (unsolicited_method) methods[0] = 1L << *unsolicited_method;
  return umad_register(fd, management_class, class_version, 0,
                       unsolicited_method ? methods.data() : nullptr);
}

bool is_response(const Mad& mad) {
  return (mad[offsetof(umad_hdr, method)] & UMAD_METHOD_RESP_MASK) != 0;
}

MadPeer sender_of(Buffer& buffer) {
  const ib_mad_addr_t& address = *umad_get_mad_addr(buffer.get());
  MadPeer peer{.lid = Lid{be16toh(address.lid)},
               .sl = address.sl,
               .pkey_index = uint16_t(umad_get_pkey(buffer.get()))};
  if (address.grh_present != 0) peer.gid = load<Gid>(&address.ib_gid);
  return peer;
}

}  // namespace

MadPort::MadPort(const Identity& port) {
  if (umad_init() == 0) fd_ = FileDescriptor(umad_open_port(port.device.c_str(), port.port));
  if (fd_) sa_agent_ = register_agent(fd(), UMAD_CLASS_SUBN_ADM, std::nullopt);
  if (sa_agent_ < 0) {
    throw Error("cannot use the umad device of {} port {} ({}): see the kernel's log", port.device,
                port.port, error_text());
  }
  ::fcntl(fd(), F_SETFD, FD_CLOEXEC);  // libibumad has made it non-blocking
}

bool MadPort::claim_sa_reports() noexcept {
  if (report_agent_ < 0) {
    report_agent_ = register_agent(fd(), UMAD_CLASS_SUBN_ADM, UMAD_METHOD_REPORT);
  }
  return report_agent_ >= 0;
}

bool MadPort::claim_cm() noexcept {
  if (cm_agent_ < 0) cm_agent_ = register_agent(fd(), UMAD_CLASS_CM, UMAD_METHOD_SEND);
  return cm_agent_ >= 0;
}

void MadPort::send(const MadPeer& to, const Mad& mad) noexcept {
  // Nothing but an SA request gets a response, and with a timeout the kernel would wait for one.
  if (mad[offsetof(umad_hdr, mgmt_class)] == UMAD_CLASS_CM) {
    transmit(cm_agent_, to, mad, 0);
  } else if (is_response(mad)) {
    transmit(sa_agent_, to, mad, 0);
  } else {
    send_sa_request(to, mad);
  }
}

void MadPort::send_sa_request(const MadPeer& to, Mad mad) noexcept {
  const uint32_t callers_tid = load<Be32>(&mad[low_tid_offset]);
  const uint32_t tid = next_tid_++;
  store(&mad[low_tid_offset], Be32(tid));
  if (transmit(sa_agent_, to, mad, sa_patience_ms)) callers_tids_[tid] = callers_tid;
}

bool MadPort::transmit(int agent, const MadPeer& to, const Mad& mad, int timeout_ms) noexcept {
  if (agent < 0) return false;
  Buffer buffer;
  store(umad_get_mad(buffer.get()), mad);
  umad_set_addr(buffer.get(), int(to.lid), int(management_qpn), to.sl, int(management_qkey));
  umad_set_pkey(buffer.get(), to.pkey_index);
  if (to.gid) {
    ib_mad_addr_t route{};
    route.hop_limit = 0xff;
    store(&route.ib_gid, *to.gid);
    umad_set_grh(buffer.get(), &route);
  }
  return umad_send(fd(), agent, buffer.get(), sizeof mad, timeout_ms, 0) == 0;
}

bool MadPort::restore_tid(Mad& response) noexcept {
  const auto request = callers_tids_.extract(load<Be32>(&response[low_tid_offset]));
  if (request) store(&response[low_tid_offset], Be32(request.mapped()));
  return !request.empty();
}

std::optional<ReceivedMad> MadPort::receive() noexcept {
  while (true) {
    Buffer buffer;
    int length = sizeof(Mad);
    const int agent = umad_recv(fd(), buffer.get(), &length, 0);
    if (agent < 0) return std::nullopt;
    ReceivedMad mad{.from = sender_of(buffer), .bytes = load<Mad>(umad_get_mad(buffer.get()))};
    if (agent == sa_agent_ && !restore_tid(mad.bytes)) continue;
    // Any other status marks a request of ours that has timed out.
    if (umad_status(buffer.get()) == 0) return mad;
  }
}

}  // namespace ipoib::hca::verbs
