#pragma once

#include "infiniband/soft/queues.hpp"

// The send queues. A send is carried out as it is posted, unless an RC peer makes it wait.
namespace ipoib::hca::soft {

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** refused) noexcept;

// For these two, hold the gate of the domain.
// Retries the sends that wait, or fails those whose time is up.
void resume_sends(Cq& cq) noexcept;
// Takes the WQEs in the QP's ring, up to its doorbell record.
void read_ring(Qp& qp) noexcept;

}  // namespace ipoib::hca::soft
