#include "ethernet/eal_options.hpp"

#include <algorithm>

#include "ethernet/pci.hpp"

namespace ipoib {

std::vector<std::string> with_options_for(const config::Config& config,
                                          std::vector<std::string> arguments) {
  const auto lacks_iommu = [](const std::string& device) {
    return PciAdapters().needs_physical_addresses(device);
  };
  if (std::ranges::any_of(config.ethernet, [&](const config::EthernetInterface& interface) {
        return lacks_iommu(interface.device) || std::ranges::any_of(interface.members, lacks_iommu);
      })) {
    arguments.insert(arguments.begin() + 1, "--iova-mode=pa");
  }
  return arguments;
}

}  // namespace ipoib
