#include "control/reconcile/commit.hpp"

#include <algorithm>
#include <list>

namespace ipoib::reconcile {

void Commit::run(EngineRoutes& routes, const Hooks& hooks) {
  make_way();
  start_ports();
  size_nics(/*only_raises=*/true);
  const bool has_added = add_and_update_members(hooks);
  host_.attach_interfaces();
  host_.install_routes();
  const bool changes_engine = has_added || !plan_.is_repair();
  if (changes_engine) routes.install(parts_, plan_.routes, plan_.wanted);

  remove_members([this](const Member& member) { return is_unwanted(member); });
  if (changes_engine) parts_.job.slice(hooks.after_removing);
  close_nics([this](const NicPort& nic) { return !parts_.topology.is_in_use(nic); });
  size_nics(/*only_raises=*/false);
  host_.remove_unwanted();
  remove_unused_vrfs();
}

void Commit::make_way() {
  const std::vector<Member*> running = running_members(parts_);
  const size_t unwanted =
      std::ranges::count_if(running, [this](const Member* member) { return is_unwanted(*member); });
  // There are not always IDs for the old and the new together.
  const bool lacks_ids = plan_.wanted.size() + unwanted > max_interfaces;
  remove_members([&](const Member& member) {
    return plan_.members_in_the_way.contains(member.name()) || (lacks_ids && is_unwanted(member));
  });
  close_nics([this](const NicPort& nic) { return plan_.nics_in_the_way.contains(&nic); });
}

void Commit::remove_members(const std::function<bool(const Member&)>& is_going) {
  Topology& topology = parts_.topology;
  std::vector<Member*> going = running_members(parts_);
  std::erase_if(going, [&](const Member* member) { return !is_going(*member); });
  if (going.empty()) return;
  parts_.job.for_each(going, [&](Member* member) { topology.withdraw(*member); });
  for (const Member* member : going) {
    if (member->host) member->host->close();
  }
  parts_.job.await([&] { return !topology.next_hop_groups().is_withdrawing(); });
  parts_.job.slice([&] { topology.forget_leaving(); });
  parts_.job.repeat([&] {
    topology.erase_first_leaving();
    return !topology.leaving().empty();
  });
  isolate();
}

void Commit::close_nics(const std::function<bool(const NicPort&)>& is_going) {
  std::list<NicPort> going;
  parts_.job.slice([&] {
    std::list<NicPort>& running = parts_.topology.nic_ports();
    for (auto next = running.begin(); next != running.end();) {
      const auto nic = next++;
      if (!is_going(*nic)) continue;
      nic->stop_polling();
      // The totals must keep what the device lost.
      for (size_t i = 0; i < drop_reason_count; ++i) {
        parts_.context.drops().count(Drop(i), nic->lost(Drop(i)));
      }
      going.splice(going.end(), running, nic);
    }
  });
  if (going.empty()) return;
  for (NicPort& nic : going) nic.close();
  parts_.job.slice([&] { going.clear(); });
}

void Commit::start_ports() {
  Topology& topology = parts_.topology;
  std::vector<EthernetSettings> missing = plan_.devices;
  const auto put_in_service = [&] {
    topology.nic_ports().splice(topology.nic_ports().end(), plan_.opened);
    std::erase_if(missing, [&](const auto& device) { return topology.nic_port_for(device); });
  };
  parts_.job.slice(put_in_service);
  if (!missing.empty()) {
    for (const EthernetSettings& device : missing) claim_nic(parts_, plan_, device);
    start_nics(parts_, plan_);
    parts_.job.slice(put_in_service);
  }
  if (plan_.is_repair()) return;
  parts_.job.slice([this] { parts_.drivers.infiniband.adapters.follow(plan_.config.infiniband); });
  parts_.job.for_each(plan_.hcas, [&](const Plan::HcaUse& use) { start_hca(topology, use); });
}

// A port is never smaller than its interfaces. This also undoes what others have set on its device.
void Commit::size_nics(bool only_raises) {
  if (plan_.occasion != Occasion::reload) return;
  for (const EthernetSettings& device : plan_.devices) {
    NicPort* nic = nullptr;
    parts_.job.slice([&] { nic = parts_.topology.nic_port_for(device); });
    if (!only_raises || device.mtu > nic->settings().mtu) nic->set_mtu(device.mtu);
  }
}

// Returns whether it added any.
bool Commit::add_and_update_members(const Hooks& hooks) {
  Topology& topology = parts_.topology;
  std::vector<const Member*> missing;
  parts_.job.for_each(plan_.wanted, [&](const Member& wanted) {
    if (topology.find(wanted.name()) == nullptr) missing.push_back(&wanted);
  });
  if (missing.empty() && plan_.is_repair()) return false;
  if (!missing.empty()) parts_.job.slice(hooks.before_adding);
  parts_.job.for_each(missing, [&](const Member* wanted) { topology.add(*wanted); });
  parts_.job.slice(hooks.before_updating);
  // In the file's order, as after a start.
  parts_.job.for_each(plan_.wanted, [&](const Member& wanted) {
    std::list<Member>& members = topology.members();
    const auto member = std::ranges::find(members, wanted.name(), &Member::name);
    topology.update(*member, wanted.settings);
    members.splice(members.end(), members, member);
  });
  isolate();
  return !missing.empty();
}

void Commit::isolate() {
  const std::vector<Member*> members = running_members(parts_);
  parts_.job.for_each(members, [this](const Member* member) { parts_.topology.isolate(*member); });
}

void Commit::remove_unused_vrfs() {
  Topology& topology = parts_.topology;
  std::vector<std::string> unused;
  parts_.job.slice([&] {
    for (const auto& entry : topology.vrfs()) {
      const auto is_in_it = [&](const Member& member) {
        return member.common().vrf == entry.first;
      };
      if (!entry.first.empty() && std::ranges::none_of(plan_.wanted, is_in_it)) {
        unused.push_back(entry.first);
      }
    }
  });
  for (const std::string& name : unused) {
    parts_.job.repeat([&] { return topology.vrf(name).clear_some(); });
    parts_.job.slice([&] { topology.erase_vrf(name); });
  }
}

}  // namespace ipoib::reconcile
