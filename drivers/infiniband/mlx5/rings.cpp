#include "infiniband/mlx5/rings.hpp"

#include <bit>

#include "base/error.hpp"

namespace ipoib::hca::verbs {
namespace {

void describe(mlx5dv_obj object, uint64_t type) {
  const int error = mlx5dv_init_obj(&object, type);
  if (error != 0) throw Error("libmlx5 does not show its queues ({})", error_text(error));
}

void expect_layout(bool as_expected, const char* queue) {
  if (!as_expected) throw Error("libmlx5 has laid out {} in an unknown way", queue);
}

class Mlx5Rings final : public Rings {
 public:
  CqRing ring_of(ibv_cq& cq) override {
    mlx5dv_cq out{};
    describe({.cq = {&cq, &out}}, MLX5DV_OBJ_CQ);
    expect_layout(std::has_single_bit(out.cqe_cnt) && (out.cqe_size == 64 || out.cqe_size == 128),
                  "a CQ");
    return {.entries = static_cast<uint8_t*>(out.buf),
            .record = out.dbrec,
            .count = out.cqe_cnt,
            .entry_size = out.cqe_size,
            .doorbell = static_cast<uint64_t*>(out.cq_uar) + MLX5_CQ_DOORBELL / sizeof(uint64_t),
            .number = out.cqn};
  }

  SrqRing ring_of(ibv_srq& srq) override {
    mlx5dv_srq out{};
    describe({.srq = {&srq, &out}}, MLX5DV_OBJ_SRQ);
    expect_layout(out.head == 0, "an SRQ");
    return {static_cast<uint8_t*>(out.buf), out.dbrec, out.stride, out.tail};
  }

  SqRing ring_of(ibv_qp& qp) override {
    mlx5dv_qp out{};
    describe({.qp = {&qp, &out}}, MLX5DV_OBJ_QP);
    expect_layout(std::has_single_bit(out.sq.wqe_cnt) && out.sq.stride == MLX5_SEND_WQE_BB,
                  "a send queue");
    return {static_cast<uint8_t*>(out.sq.buf), &out.dbrec[MLX5_SND_DBR],
            static_cast<uint64_t*>(out.bf.reg), out.sq.wqe_cnt};
  }

  const mlx5_wqe_av& vector_of(ibv_ah& handle) override {
    mlx5dv_ah out{};
    describe({.ah = {&handle, &out}}, MLX5DV_OBJ_AH);
    return *out.av;
  }
};

}  // namespace

Rings* mlx5_rings_of(ibv_context& context) noexcept {
  static Mlx5Rings rings;
  return mlx5dv_is_supported(context.device) ? &rings : nullptr;
}

}  // namespace ipoib::hca::verbs
