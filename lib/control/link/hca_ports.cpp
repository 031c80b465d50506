#include "control/link/hca_ports.hpp"

#include "base/error.hpp"

namespace ipoib {

std::vector<hca::Identity> HcaPorts::find(const config::InfinibandInterface& settings) {
  std::vector ports{driver_.adapters.find({settings.selector.device, settings.selector.port})};
  if (!settings.backup) return ports;
  const std::string& device = settings.backup->device;
  ports.push_back(
      driver_.adapters.find({device.empty() ? ports[0].device : device, settings.backup->port}));
  if (same_port(ports[0], ports[1])) {
    throw Error("the backup of {} is its own port: name another in backup_device or backup_port",
                settings.name);
  }
  return ports;
}

HcaPort& HcaPorts::open(const hca::Identity& identity) {
  for (HcaPort& port : ports_) {
    if (same_port(port.identity(), identity)) return port;
  }
  return ports_.emplace_back(context_, driver_, identity);
}

void HcaPorts::advance() {
  driver_.adapters.step(context_.now());
  for (HcaPort& port : ports_) port.advance();
}

}  // namespace ipoib
