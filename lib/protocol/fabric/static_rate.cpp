#include "protocol/fabric/static_rate.hpp"

namespace ipoib::fabric {
namespace {

// Linux 6.1's mlx5 driver refuses to connect a QP with a faster one.
constexpr uint32_t fastest_static_rate = 600'000;
constexpr uint32_t qdr_rate = 40'000;
constexpr uint32_t hdr_rate = 200'000;

uint8_t if_slower(uint8_t code, uint32_t port_rate) {
  const uint32_t rate = rate_mbps(code);
  return rate != 0 && rate < port_rate && rate <= fastest_static_rate ? code : 0;
}

}  // namespace

// OpenSM 3.3.23 knows no speed beyond HDR, and rates a path over any faster link as QDR or less. On
// a fast port that is likelier than a QDR peer. It is also the cheaper mistake: links are lossless,
// so without a limit a slow peer only causes back-pressure.
uint8_t static_rate_for(const PathRecord& path, uint32_t port_megabits_per_second) {
  if (port_megabits_per_second >= hdr_rate && rate_mbps(path.rate.code) <= qdr_rate) return 0;
  return if_slower(path.rate.code, port_megabits_per_second);
}

// A group's rate is configured, not measured, and its members may be that slow.
uint8_t static_rate_for(const McMemberRecord& group, uint32_t port_megabits_per_second) {
  return if_slower(group.rate.code, port_megabits_per_second);
}

}  // namespace ipoib::fabric
