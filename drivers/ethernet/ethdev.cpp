#include "ethernet/ethdev.hpp"

#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_pci.h>

#include <algorithm>

#include "base/error.hpp"

namespace ipoib {
namespace {

// Some NICs round a receive buffer's size down to a multiple of this.
constexpr unsigned buffer_granule = 1024;

// DPDK's name for the device, and what follows it in devargs.
std::pair<std::string, std::string> split(const std::string& device) {
  const size_t comma = device.find(',');
  std::string name = device.substr(0, comma);
  if (rte_pci_addr address; rte_pci_addr_parse(name.c_str(), &address) == 0) {
    std::array<char, PCI_PRI_STR_SIZE> text{};
    rte_pci_device_name(&address, text.data(), text.size());
    name = text.data();
  }
  return {name, comma == std::string::npos ? "" : device.substr(comma + 1)};
}

std::string_view arguments_of(const rte_device* device) {
  const rte_devargs* devargs = rte_dev_devargs(device);
  return devargs != nullptr && devargs->args != nullptr ? devargs->args : "";
}

uint16_t probe(const std::string& device) {
  const int result = rte_dev_probe(device.c_str());
  if (const auto id = find_ethdev(device)) return *id;
  if (rte_eth_dev_count_total() == RTE_MAX_ETHPORTS) {
    throw Error("cannot open {}: all of DPDK's {} ports are in use", device, RTE_MAX_ETHPORTS);
  }
  if (rte_pci_addr address; rte_pci_addr_parse(split(device).first.c_str(), &address) == 0) {
    throw Error(
        "no DPDK Ethernet port at {}: check the address with dpdk-devbind.py --status, leave out "
        "--no-pci, and bind the device to vfio-pci (or, for a ConnectX, set it to Ethernet mode)",
        device);
  }
  throw Error(
      "{} is no kernel interface, and DPDK made no port of it ({}): give a name from `ip link`, a "
      "PCI address or valid devargs",
      device, error_text(result < -1 ? -result : ENODEV));
}

rte_eth_conf configuration(const Ethdev::Plan& plan, const rte_eth_dev_info& info, bool spread,
                           bool chain) {
  rte_eth_conf conf{};
  conf.rxmode.mtu = plan.mtu;
  conf.rxmode.offloads = RTE_ETH_RX_OFFLOAD_IPV4_CKSUM;
  // Scatter and multi-segment offloads disable the vector paths of many PMDs.
  if (chain) {
    conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_SCATTER;
    conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
  } else if (plan.may_free_fast) {
    conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
  }
  conf.rxmode.offloads &= info.rx_offload_capa;
  conf.txmode.offloads &= info.tx_offload_capa;
  const uint64_t hashed =
      (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP) & info.flow_type_rss_offloads;
  if (spread && hashed != 0) {
    conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    conf.rx_adv_conf.rss_conf.rss_hf = hashed;
  }
  return conf;
}

}  // namespace

std::optional<uint16_t> find_ethdev(const std::string& device) {
  const std::string name = split(device).first;
  if (uint16_t id = 0; rte_eth_dev_get_port_by_name(name.c_str(), &id) == 0) return id;
  // Some drivers, such as mlx4, do not name a port after its device.
  for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; ++id) {
    rte_eth_dev_info info{};
    if (rte_eth_dev_is_valid_port(id) != 0 && rte_eth_dev_info_get(id, &info) == 0 &&
        info.device != nullptr && name == rte_dev_name(info.device)) {
      return id;
    }
  }
  return std::nullopt;
}

Ethdev::Ethdev(const std::string& device) {
  const auto [name, arguments] = split(device);
  const auto existing = find_ethdev(device);
  name_ = name;
  ours_ = !existing;
  id_ = existing ? *existing : probe(device);
  if (existing && !arguments.empty() && arguments != arguments_of(info().device)) {
    throw Error("{} was already probed with other arguments: add -a {} to the EAL options", name,
                device);
  }
  claim();
}

Ethdev::Ethdev(uint16_t id, std::string name) : name_(std::move(name)), id_(id) { claim(); }

void Ethdev::claim() {
  rte_eth_dev_owner owner{.name = "dpdk-ipoib"};
  check(rte_eth_dev_owner_new(&owner.id), "claim");
  if (rte_eth_dev_owner_set(id_, &owner) != 0) {
    throw Error("{} is already in use: a device can serve only one port or bond", name_);
  }
  owner_ = owner.id;
}

Ethdev::~Ethdev() {
  rte_eth_dev_stop(id_);
  rte_eth_dev_owner_unset(id_, owner_);
  rte_eth_dev_info details{};
  if (!ours_ || rte_eth_dev_info_get(id_, &details) != 0) return;
  rte_eth_dev_close(id_);
  // Removing a device would take its other ports with it.
  if (rte_eth_find_next_of(0, details.device) == RTE_MAX_ETHPORTS) rte_dev_remove(details.device);
}

uint16_t Ethdev::start(const Plan& plan, std::span<const QueueContext> owners) {
  const rte_eth_dev_info details = info();
  const bool chain = std::ranges::any_of(owners, [&](const QueueContext& owner) {
    const unsigned room = rte_pktmbuf_data_room_size(owner.pool) - RTE_PKTMBUF_HEADROOM;
    return plan.longest_frame > room / buffer_granule * buffer_granule;
  });
  const auto queues = uint16_t(owners.size());
  const rte_eth_conf conf = configuration(plan, details, queues > 1, chain);
  if (const int result = rte_eth_dev_configure(id_, queues, queues, &conf); result != 0) {
    throw Error("{} refuses an MTU of {} with {} queues ({}): lower mtu or run fewer lcores", name_,
                plan.mtu, queues, error_text(-result));
  }
  const int node = rte_eth_dev_socket_id(id_);
  for (uint16_t i = 0; i < queues; ++i) {
    check(rte_eth_rx_queue_setup(id_, i, plan.receive_descriptors, node, nullptr, owners[i].pool),
          "make a receive queue on");
    check(rte_eth_tx_queue_setup(id_, i, plan.send_descriptors, node, nullptr),
          "make a send queue on");
  }
  check(rte_eth_dev_start(id_), "start");
  frees_fast_ = (conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE) != 0;
  if ((conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) == 0) return 1;
  const uint16_t limit = details.tx_desc_lim.nb_mtu_seg_max;
  return limit == 0 ? UINT16_MAX : limit;
}

rte_eth_dev_info Ethdev::info() const {
  rte_eth_dev_info details{};
  check(rte_eth_dev_info_get(id_, &details), "query");
  return details;
}

void Ethdev::check(int result, std::string_view action) const {
  if (result >= 0) return;
  throw Error("cannot {} {}: {}", action, name_,
              result == -ENOMEM ? "too little memory; reserve more hugepages or raise -m"
              : result == -1    ? "its driver refused, and DPDK's log says why"
                                : error_text(-result));
}

}  // namespace ipoib
