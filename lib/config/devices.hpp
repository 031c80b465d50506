#pragma once

#include "config/document.hpp"

// Each gives one spelling for each way of naming a device, or throws Mistake.
namespace ipoib::config {

std::string read_infiniband_device(const Value& value);
std::string read_ethernet_device(const Value& value);

// Devargs without their arguments.
std::string_view device_name(std::string_view device);

}  // namespace ipoib::config
