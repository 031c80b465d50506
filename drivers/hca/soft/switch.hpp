#pragma once

#include "hca/soft/queues.hpp"
#include "wire/nd.hpp"

// Carries a message to its receiver, with one copy. Call with a gate held, or as the control
// thread. `sender` is null for a host.
namespace ipoib::hca::soft {

enum class Verdict : uint8_t { delivered, unreachable, no_buffer, congested, refused };

void forward_datagram(Subnet& subnet, Qp* sender, const Envelope& envelope,
                      const Message& message) noexcept;
Verdict forward_reliable(Subnet& subnet, Qp* sender, const Envelope& envelope,
                         const Message& message) noexcept;

// Fills the QP's next buffer and completes it, with no checks of keys or state.
Verdict place(Qp& qp, const Envelope& envelope, const Message& message) noexcept;

// Whether a sink takes the frame that starts so: IP, but not neighbour discovery.
inline bool is_for_sink(Bytes frame) noexcept {
  if (frame.size() < sizeof(IpoibHeader)) return false;
  const EtherType type{uint16_t{load<Be16>(frame.data())}};
  return type == EtherType::ipv4 ||
         (type == EtherType::ipv6 && !is_neighbour_message(frame.subspan(sizeof(IpoibHeader))));
}

}  // namespace ipoib::hca::soft
