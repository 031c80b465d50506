#include "host/host_port.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "host/paths.hpp"
#include "host/virtio_device.hpp"

namespace ipoib {
namespace {

bool takes_virtio_user(const HostSettings& settings) {
  const bool is_automatic = settings.path == HostPath::automatic;
  if (settings.path == HostPath::tap || (is_automatic && settings.small)) return false;
  const std::string obstacle = virtio_user_obstacle(settings);
  if (obstacle.empty() || is_automatic) return obstacle.empty();
  throw Error("{} cannot use virtio-user: {}, or use the TAP path", settings.name, obstacle);
}

}  // namespace

HostBuffers plan_host_port(const HostSettings& settings) {
  // A TAP port copies, and keeps none between calls.
  return {takes_virtio_user(settings) ? VirtioDevice::buffers_needed(settings) : burst_size,
          smallest_host_buffer};
}

std::unique_ptr<HostPort> make_host_port(const HostSettings& settings) {
  if (!takes_virtio_user(settings)) return make_tap_port(settings);
  if (settings.path == HostPath::virtio_user) return make_virtio_user_port(settings);
  try {
    return make_virtio_user_port(settings);
  } catch (const Error&) {
    // Where privilege is what is missing, this fails too and says so.
    auto port = make_tap_port(settings);
    log::warning("{}: DPDK could not start virtio-user, so it uses the TAP path", settings.name);
    return port;
  }
}

}  // namespace ipoib
