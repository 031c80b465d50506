#pragma once

#include "infiniband/soft/queues.hpp"

namespace ipoib::hca::soft {

// Delivers up to `count` datagrams from one source of the CQ, a different one each time, while
// there are buffers. Hold the gate of its domain. Returns how many.
uint32_t generate(Cq& cq, uint32_t count) noexcept;

// An empty source ends it. Freeze the subnet first.
void set_source(Qp& qp, const Source& source);

}  // namespace ipoib::hca::soft
