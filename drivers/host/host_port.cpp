#include "host/host_port.hpp"

#include <linux/rtnetlink.h>
#include <net/if.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "host/paths.hpp"
#include "linux/netlink.hpp"

namespace ipoib {
namespace {

void check_name(const std::string& name) {
  using namespace std::string_view_literals;
  // The kernel would take % as a pattern to number.
  if (name.empty() || name.size() >= IFNAMSIZ || name == "." || name == ".." ||
      name.find_first_of("/:% \t\r\n\0"sv) != std::string::npos) {
    throw Error("\"{}\" cannot name an interface: use 1 to {} characters, without space, /, : or %",
                name, IFNAMSIZ - 1);
  }
  if (if_nametoindex(name.c_str()) != 0) {
    throw Error(
        "an interface named {} exists already: choose another name, or stop whatever made it",
        name);
  }
}

std::unique_ptr<HostPort> create(const HostSettings& settings) {
  if (settings.path == HostPath::tap) return make_tap_port(settings);
  const std::string obstacle = virtio_user_obstacle(settings);
  if (settings.path == HostPath::virtio_user) {
    if (obstacle.empty()) return make_virtio_user_port(settings);
    throw Error("{} cannot use virtio-user: {}, or use the TAP path", settings.name, obstacle);
  }
  if (!obstacle.empty()) return make_tap_port(settings);
  try {
    return make_virtio_user_port(settings);
  } catch (const Error&) {
    // Where privilege is what is missing, this fails too and says so.
    auto port = make_tap_port(settings);
    log::warning("{}: DPDK could not start virtio-user, so it uses the TAP path", settings.name);
    return port;
  }
}

}  // namespace

std::unique_ptr<HostPort> make_host_port(const HostSettings& settings) {
  check_name(settings.name);
  auto port = create(settings);
  kernel::Request request(RTM_SETLINK, 0, ifinfomsg{.ifi_index = int(port->ifindex())});
  request.put(IFLA_ADDRESS, settings.mac).put<uint32_t>(IFLA_MTU, settings.mtu);
  kernel::Netlink().require(request, fmt::format("give {} the MAC {} and an MTU of {}",
                                                 settings.name, settings.mac, settings.mtu));
  return port;
}

}  // namespace ipoib
