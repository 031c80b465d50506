#pragma once

#include <cstdint>
#include <string>

#include "config/config.hpp"
#include "hca/hca.hpp"

namespace ipoib::net {

// What the hosts of the embedded fabric do for a benchmark.
enum class Load : uint8_t { none, source, sink };

// A port's devargs, as checked values.
struct Arguments {
  hca::Selector selector;
  Pkey pkey = default_pkey;  // the membership bit is clear
  config::QueueSettings queues;
  uint32_t embedded_hosts = 0;
  Load embedded_load = Load::none;

  // Throws Error.
  static Arguments parse(const std::string& devargs);
};

}  // namespace ipoib::net
