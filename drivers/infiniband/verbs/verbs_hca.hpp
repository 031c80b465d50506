#pragma once

#include <memory>
#include <string>

#include "device/infiniband/hca.hpp"

namespace ipoib::hca::verbs {

std::unique_ptr<Hca> open_port(const Identity& port, const std::string& sysfs);
// For a caller that neither sends MADs by it nor waits on its descriptors.
std::unique_ptr<Hca> open_port_without_mads(const Identity& port);

}  // namespace ipoib::hca::verbs
