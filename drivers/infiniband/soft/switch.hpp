#pragma once

#include "infiniband/soft/queues.hpp"

// Carries a message to its receiver, with one copy. Call with a gate held, or as the control
// thread. `sender` is null for a host.
namespace ipoib::hca::soft {

enum class Verdict : uint8_t { delivered, unreachable, no_buffer, congested, refused };

void forward_datagram(Subnet& subnet, Qp* sender, const Envelope& envelope,
                      const Message& message) noexcept;
Verdict forward_reliable(Subnet& subnet, Qp* sender, const Envelope& envelope,
                         const Message& message) noexcept;

// Fills the QP's next buffer and completes it, with no checks of keys or state.
Verdict place(Qp& qp, const Envelope& envelope, const Message& message,
              Writes writes = Writes::garbage_too) noexcept;

Qp* find_qp(const Port& port, Qpn qpn) noexcept;

}  // namespace ipoib::hca::soft
