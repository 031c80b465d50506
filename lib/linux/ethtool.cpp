#include "linux/ethtool.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/sockios.h>

#include <algorithm>

namespace ipoib::kernel {

bool Ethtool::ask(void* command) const {
  ifreq request{};
  name_.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = static_cast<char*>(command);
  return ioctl(socket_, SIOCETHTOOL, &request) == 0;
}

LinkSpeed Ethtool::speed() const {
  ethtool_cmd settings{.cmd = ETHTOOL_GSET};
  if (!ask(&settings)) return {};
  const uint32_t speed = ethtool_cmd_speed(&settings);
  return {speed == uint32_t(SPEED_UNKNOWN) ? 0 : speed, settings.duplex == DUPLEX_HALF};
}

void Ethtool::set_speed(LinkSpeed speed) const {
  ethtool_cmd settings{.cmd = ETHTOOL_GSET};
  if (!ask(&settings)) return;
  settings.cmd = ETHTOOL_SSET;
  ethtool_cmd_speed_set(&settings, speed.megabits != 0 ? speed.megabits : uint32_t(SPEED_UNKNOWN));
  settings.duplex = speed.is_half_duplex ? DUPLEX_HALF : DUPLEX_FULL;
  ask(&settings);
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

}  // namespace ipoib::kernel
