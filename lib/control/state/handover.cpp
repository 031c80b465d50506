#include "control/state/handover.hpp"

#include "base/log.hpp"

namespace ipoib {
namespace {

std::string ethernet_link_of(const EthernetInterface& interface) {
  return fmt::format("{} vlan {}", interface.device(), interface.vlan().value_or(0));
}

SavedInterface save_interface(Engine& engine, const Topology::Member& member) {
  const Interface& interface = *member.interface;
  SavedInterface saved{.name = interface.name(),
                       .vrf = interface.vrf(),
                       .neighbours = interface.resolver().save(engine.context().now()),
                       .dead_routers = interface.next_hops().save(),
                       .services = engine.services().save(interface)};
  if (member.ipoib) {
    saved.ipoib = member.ipoib->save();
  } else {
    saved.ethernet = ethernet_link_of(*member.ethernet);
  }
  return saved;
}

// Returns whether the interface is on the saved link. On a shared NIC, the kernel has the
// neighbours.
bool restore_link(const Topology::Member& member, SavedInterface& saved) {
  if (saved.ipoib) return member.ipoib && member.ipoib->inherit(std::move(*saved.ipoib));
  return member.ethernet && !member.ethernet->nic().settings().share &&
         saved.ethernet == ethernet_link_of(*member.ethernet);
}

// Returns whether it has taken the state.
bool restore_interface(Engine& engine, SavedInterface& saved) {
  const Topology& topology = engine.topology();
  const Topology::Member* member = topology.find(saved.name);
  if (member == nullptr || member->interface->vrf() != saved.vrf) return false;
  const Pkey partition = member->ipoib ? member->ipoib->pkey() : Pkey{};
  if (!restore_link(*member, saved)) return false;
  if (member->ipoib && member->ipoib->pkey() != partition) {
    // The first step brings the interface up, and only then isolates its new partition.
    for (const Topology::Member& each : topology.members()) {
      each.interface->set_isolated(std::bitset<max_interfaces>().set());
    }
  }
  member->interface->resolver().inherit(std::move(saved.neighbours));
  member->interface->next_hops().inherit(saved.dead_routers);
  engine.services().inherit(*member->interface, std::move(saved.services));
  return true;
}

}  // namespace

std::string save_state(Engine& engine) {
  SavedState state{.hash_seed = engine.context().tables().seed,
                   .draining = engine.topology().is_draining()};
  for (const Topology::Member& member : engine.topology().members()) {
    state.interfaces.push_back(save_interface(engine, member));
  }
  return encode_state(state);
}

void prepare_handover(Engine& engine) {
  for (const HcaPort& port : engine.topology().hca_ports()) {
    if (port.is_open()) port.sa().set_port(std::nullopt, engine.context().now());
  }
  for (const Topology::Member& member : engine.topology().members()) {
    IpoibInterface::Link* link = member.ipoib ? member.ipoib->link() : nullptr;
    if (link != nullptr && link->connected) link->connected->close_all();
  }
}

void restore_state(Engine& engine, SavedState state) {
  engine.topology().set_draining(state.draining);
  size_t interfaces = 0;
  size_t neighbours = 0;
  for (SavedInterface& saved : state.interfaces) {
    const size_t count = saved.neighbours.size();
    if (!restore_interface(engine, saved)) continue;
    ++interfaces;
    neighbours += count;
  }
  log::info("carried over the state of {} of {} interfaces, with {} neighbours", interfaces,
            state.interfaces.size(), neighbours);
}

}  // namespace ipoib
