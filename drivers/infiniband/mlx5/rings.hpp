#pragma once

#include "device/infiniband/rings.hpp"

namespace ipoib::hca::verbs {

// By mlx5dv. Null unless libmlx5 drives the device.
Rings* mlx5_rings_of(ibv_context& context) noexcept;

}  // namespace ipoib::hca::verbs
