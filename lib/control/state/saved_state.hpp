#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "control/link/saved_link.hpp"
#include "protocol/neighbour/neighbour.hpp"
#include "protocol/services/saved_services.hpp"

namespace ipoib {

struct SavedInterface {
  std::string name;
  std::string vrf;
  std::optional<SavedLink> ipoib;
  std::string ethernet;  // otherwise: its device and VLAN
  std::vector<neighbour::SavedNeighbour> neighbours;
  std::vector<IpAddress> dead_routers;
  services::SavedServices services;
};

struct SavedState {
  uint64_t hash_seed = 0;  // for Context::Settings, so that every flow keeps its ECMP router
  bool draining = false;
  std::vector<SavedInterface> interfaces;
};

std::string encode_state(const SavedState& state);
// Nothing, and a line in the log, if it is damaged or of an unknown version.
std::optional<SavedState> parse_state(std::string_view bytes);

}  // namespace ipoib
