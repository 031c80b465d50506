// Registers net_ipoib with the vdev bus.
#include <ethdev_vdev.h>
#include <rte_version.h>

#include "base/error.hpp"
#include "net/operations.hpp"

namespace ipoib::net {
namespace {

void log_through_dpdk() {
  const int type = rte_log_register_type_and_pick_level("pmd.net.ipoib", RTE_LOG_INFO);
  log::set_sink([type](log::Level level, std::string_view text) {
    constexpr std::array<uint32_t, 3> levels{RTE_LOG_INFO, RTE_LOG_WARNING, RTE_LOG_ERR};
    rte_log(levels.at(size_t(level)), type, "net_ipoib: %.*s\n", int(text.size()), text.data());
  });
}

// A driver uses DPDK's private structures, which any release may change.
void check_dpdk_version() {
  if (rte_version_year() == RTE_VER_YEAR && rte_version_month() == RTE_VER_MONTH &&
      rte_version_minor() == RTE_VER_MINOR) {
    return;
  }
  throw Error("it was built for DPDK {}.{:02}.{}, but this is {}: build it again", RTE_VER_YEAR,
              RTE_VER_MONTH, RTE_VER_MINOR, rte_version());
}

void create_device(rte_vdev_device* vdev) {
  check_dpdk_version();
  if (rte_eal_process_type() != RTE_PROC_PRIMARY) throw Error("only a primary process can use it");
  const char* devargs = rte_vdev_device_args(vdev);
  auto port = std::make_unique<EthdevPort>(rte_vdev_device_name(vdev),
                                           Arguments::parse(devargs == nullptr ? "" : devargs));
  rte_eth_dev* device = rte_eth_vdev_allocate(vdev, 0);
  if (device == nullptr) throw Error("DPDK has no room for another port");
  device->data->mac_addrs =
      static_cast<rte_ether_addr*>(rte_zmalloc(nullptr, sizeof(rte_ether_addr), 0));
  if (device->data->mac_addrs == nullptr) {
    rte_eth_dev_release_port(device);
    throw Error("too little memory: reserve more hugepages, or raise -m");
  }
  attach(*device, std::move(port));
  rte_eth_dev_probing_finish(device);
}

int probe_device(rte_vdev_device* vdev) {
  static std::once_flag once;
  std::call_once(once, log_through_dpdk);
  try {
    create_device(vdev);
    return 0;
  } catch (const std::exception& error) {
    log::error("{}: {}", rte_vdev_device_name(vdev), error.what());
    return -EINVAL;
  }
}

int remove_device(rte_vdev_device* vdev) {
  const rte_eth_dev* device = rte_eth_dev_allocated(rte_vdev_device_name(vdev));
  // Closing has released it already.
  if (device == nullptr) return 0;
  const uint16_t port_id = device->data->port_id;
  if (device->data->dev_started != 0) rte_eth_dev_stop(port_id);
  return rte_eth_dev_close(port_id);
}

rte_vdev_driver vdev_driver = {.probe = probe_device, .remove = remove_device};

}  // namespace

RTE_PMD_REGISTER_VDEV(net_ipoib, vdev_driver);

}  // namespace ipoib::net
