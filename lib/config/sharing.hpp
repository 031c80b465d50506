#pragma once

#include "config/network.hpp"

// What cannot go with `share = true`. The checks throw Mistake.
namespace ipoib::config {

void check_shared_keys(const EthernetInterface& interface, const Value& entry);
// Once every interface has been read: the other interfaces, and the services.
void check_sharing(const Value& root, const Config& config, const Network& network);

// Whether the interface of that name has `share`.
bool is_shared_nic(const Config& config, std::string_view name);

}  // namespace ipoib::config
