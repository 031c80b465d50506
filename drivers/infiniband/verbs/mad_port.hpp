#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "device/infiniband/hca.hpp"

namespace ipoib::hca::verbs {

// QP1 of one port, through libibumad.
class MadPort : Pinned {
 public:
  // Check access first: libibumad prints warnings of its own where ib_umad is missing.
  explicit MadPort(const Identity& port);

  int fd() const noexcept { return fd_.get(); }
  void send(const MadPeer& to, const Mad& mad) noexcept;
  std::optional<ReceivedMad> receive() noexcept;
  bool claim_sa_reports() noexcept;
  bool claim_cm() noexcept;

 private:
  static constexpr int no_agent = -1;

  bool transmit(int agent, const MadPeer& to, const Mad& mad, int timeout_ms) noexcept;
  void send_sa_request(const MadPeer& to, Mad mad) noexcept;
  bool restore_tid(Mad& response) noexcept;

  FileDescriptor fd_;
  int sa_agent_ = no_agent;
  int report_agent_ = no_agent;
  int cm_agent_ = no_agent;
  // The kernel refuses a TID that is in flight, as that of a retry may be. So each SA request goes
  // out under a TID of its own, and this leads back to the caller's until the answer or timeout.
  std::unordered_map<uint32_t, uint32_t> callers_tids_;
  uint32_t next_tid_ = 1;
};

}  // namespace ipoib::hca::verbs
