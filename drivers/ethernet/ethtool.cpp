#include "ethernet/ethtool.hpp"

#include <sys/ioctl.h>

#include <linux/ethtool.h>
#include <linux/sockios.h>

#include <algorithm>

namespace ipoib {

bool Ethtool::ask(void* command) const {
  ifreq request = request_;
  request.ifr_data = static_cast<char*>(command);
  return ioctl(socket_, SIOCETHTOOL, &request) == 0;
}

uint32_t Ethtool::megabits() const {
  ethtool_cmd settings{.cmd = ETHTOOL_GSET};
  if (!ask(&settings)) return 0;
  const uint32_t speed = ethtool_cmd_speed(&settings);
  return speed == uint32_t(SPEED_UNKNOWN) ? 0 : speed;
}

Ethtool::Queues Ethtool::queues() const {
  ethtool_channels channels{.cmd = ETHTOOL_GCHANNELS};
  if (!ask(&channels)) return {};
  return {std::max(channels.combined_count + channels.rx_count, 1U),
          std::max(channels.combined_count + channels.tx_count, 1U)};
}

bool Ethtool::has_gro() const {
  ethtool_value value{.cmd = ETHTOOL_GGRO};
  return ask(&value) && value.data != 0;
}

void Ethtool::set_gro(bool on) const {
  ethtool_value value{.cmd = ETHTOOL_SGRO, .data = uint32_t{on}};
  ask(&value);
}

bool Ethtool::has_flag(uint32_t flag) const {
  ethtool_value value{.cmd = ETHTOOL_GFLAGS};
  return ask(&value) && (value.data & flag) != 0;
}

void Ethtool::set_flag(uint32_t flag, bool on) const {
  ethtool_value value{.cmd = ETHTOOL_GFLAGS};
  if (!ask(&value) || ((value.data & flag) != 0) == on) return;
  value = {.cmd = ETHTOOL_SFLAGS, .data = value.data ^ flag};
  ask(&value);
}

}  // namespace ipoib
