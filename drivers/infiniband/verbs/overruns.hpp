#pragma once

#include <memory>

#include "infiniband/verbs/hw_counter.hpp"

namespace ipoib::hca::verbs {

// From a port's out_of_buffer counter. Null if that cannot be read, as on mlx4.
std::unique_ptr<OverrunCounter> count_overruns(ReadCounter read);

}  // namespace ipoib::hca::verbs
