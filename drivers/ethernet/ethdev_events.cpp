#include "ethernet/ethdev_events.hpp"

#include <array>
#include <thread>

namespace ipoib {
namespace {

constexpr std::array port_events{RTE_ETH_EVENT_INTR_RESET, RTE_ETH_EVENT_INTR_RMV,
                                 RTE_ETH_EVENT_ERR_RECOVERING, RTE_ETH_EVENT_RECOVERY_SUCCESS,
                                 RTE_ETH_EVENT_RECOVERY_FAILED};

}  // namespace

EthdevEvents::EthdevEvents(const Ethdev& port)
    : port_(port.id()), device_name_(rte_dev_name(port.info().device)) {
  for (const rte_eth_event_type event : port_events) {
    rte_eth_dev_callback_register(port_, event, on_port_event, this);
  }
  rte_dev_event_callback_register(device_name_.c_str(), on_device_event, this);
}

// A callback cannot be unregistered while it runs.
EthdevEvents::~EthdevEvents() {
  for (const rte_eth_event_type event : port_events) {
    while (rte_eth_dev_callback_unregister(port_, event, on_port_event, this) == -EAGAIN) {
      std::this_thread::yield();
    }
  }
  while (rte_dev_event_callback_unregister(device_name_.c_str(), on_device_event, this) ==
         -EAGAIN) {
    std::this_thread::yield();
  }
}

int EthdevEvents::on_port_event(uint16_t /*port*/, rte_eth_event_type event, void* self,
                                void* /*details*/) {
  auto& events = *static_cast<EthdevEvents*>(self);
  switch (event) {
    case RTE_ETH_EVENT_INTR_RESET: events.was_reset_.store(true); break;
    case RTE_ETH_EVENT_ERR_RECOVERING: events.is_recovering_.store(true); break;
    case RTE_ETH_EVENT_RECOVERY_SUCCESS: events.is_recovering_.store(false); break;
    default: events.was_removed_.store(true);
  }
  return 0;
}

void EthdevEvents::on_device_event(const char* /*name*/, rte_dev_event_type event, void* self) {
  if (event == RTE_DEV_EVENT_REMOVE) static_cast<EthdevEvents*>(self)->was_removed_.store(true);
}

}  // namespace ipoib
