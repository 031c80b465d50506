// In place of this folder's other sources, in a build without XDP.
#include "base/error.hpp"
#include "xdp/xdp.hpp"

namespace ipoib {

void require_xdp(std::string_view interface) {
  throw Error(
      "{} has `share = true`, but this build has no XDP: remove that, or build with -Dxdp=enabled",
      interface);
}

void check_xdp_device(const std::string& device, bool /*is_ours*/) { require_xdp(device); }

std::unique_ptr<EthernetDevice> make_xdp_device(const EthernetSettings& settings) {
  require_xdp(settings.device);
  return nullptr;
}

}  // namespace ipoib
