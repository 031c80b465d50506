#pragma once

#include <memory>
#include <string>

#include "hca/hca.hpp"

namespace ipoib::hca::verbs {

std::unique_ptr<Hca> open_port(const Identity& port, const std::string& sysfs);

}  // namespace ipoib::hca::verbs
