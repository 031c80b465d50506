#pragma once

#include "infiniband/soft/queues.hpp"

namespace ipoib::hca::soft {

// As ibv_modify_qp, with the kernel's rules for attribute masks. Throws Error. The caller must
// have frozen the subnet.
void change_state(Qp& qp, const ibv_qp_attr& attributes, int mask);

// Throws Error unless the port can send to it.
Address checked_address(const Device& device, const ibv_ah_attr& attributes);

// Counts a misuse and throws it as an Error.
[[noreturn]] void refuse(const Device& device, const std::string& why);

}  // namespace ipoib::hca::soft
