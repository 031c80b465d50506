#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "base/time.hpp"
#include "device/interface_id.hpp"
#include "protocol/wire/dhcp.hpp"

namespace ipoib {

// The last DHCP request that the host has sent on each interface without having an address. Any
// worker may note one, and any other may get the answer.
class DhcpClients {
 public:
  static constexpr Duration patience = 10s;

  // These two take any IP packet.
  void note(InterfaceId interface, Bytes packet, Instant now) const noexcept {
    const auto transaction = transaction_of(packet, dhcp_server_port);
    if (!transaction) return;
    requests_[interface].store(noted | *transaction);
    until_.store(now + patience);
  }
  bool is_answer(InterfaceId interface, Bytes packet) const noexcept {
    const auto transaction = transaction_of(packet, dhcp_client_port);
    return transaction && requests_[interface].load() == (noted | *transaction);
  }
  bool are_waiting(Instant now) const noexcept {
    return now < until_.load(std::memory_order_relaxed);
  }

 private:
  static constexpr uint64_t noted = uint64_t{1} << 32;

  static std::optional<uint32_t> transaction_of(Bytes packet, uint16_t port) noexcept {
    const Bytes message = dhcp_message_to(port, packet);
    return read_at<uint32_t>(message, offsetof(DhcpHeader, transaction));
  }

  mutable std::atomic<Instant> until_{};
  mutable std::array<std::atomic<uint64_t>, max_interfaces> requests_{};
};

}  // namespace ipoib
