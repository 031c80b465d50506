#pragma once

#include "hca/soft/queues.hpp"

namespace ipoib::hca::soft {

// Fills up to `count` posted buffers of one generating QP of the CQ, a different one each time.
int generate(Cq& cq, int count, ibv_wc* out) noexcept;

// An empty source ends it. Freeze the subnet first.
void set_source(Qp& qp, const Source& source);

}  // namespace ipoib::hca::soft
