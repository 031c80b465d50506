#include "control/link/ipoib_interface.hpp"

#include <algorithm>

#include "protocol/fabric/refusal.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

// How long an active port may fail to join the broadcast group before a failover.
constexpr Duration port_patience = 3s;
// A failover takes milliseconds. After this long, the host interface loses carrier.
constexpr Duration failover_grace = 1s;

}  // namespace

IpoibInterface::Link::Link(const LinkContext& context, uint64_t group_seed, uint64_t path_seed)
    : qps(context.port.hca(), context.port.queues(), context.interface.id(),
          context.interface.name()),
      multicast(context, qps, group_seed),
      peers(context, path_seed),
      partition_chooser(context.port.sa()) {}

IpoibInterface::IpoibInterface(Context& context, const config::InfinibandInterface& settings,
                               std::vector<HcaPort*> ports, Placement placement)
    : Interface(context, settings, LinkType::infiniband, placement),
      ports_(std::move(ports)),
      port_(ports_[0]),
      tried_since_(context.now()),
      configured_pkey_(settings.pkey),
      pkey_(settings.pkey),
      has_automatic_pkey_(settings.has_automatic_pkey()),
      wants_connections_(settings.mode == config::Mode::connected),
      wanted_mtu_(settings.mtu) {
  take_link_local();
  port_->add_user(id(), *this);
  mtu_ = possible_mtu();
  refresh();
  for (HcaPort* port : ports_) port->add_claim(id(), {name(), configured_pkey_, this});
}

IpoibInterface::~IpoibInterface() {
  close();
  port_->remove_user(id());
  for (HcaPort* port : ports_) port->remove_claim(id());
}

// From the GUID of the first port that is known. It never changes, since hosts route by it.
void IpoibInterface::take_link_local() {
  for (const HcaPort* port : ports_) {
    if (!link_local_.is_unspecified() || port->identity().is_awaited) continue;
    link_local_ = link_local_address(port->identity().port_guid);
  }
}

void IpoibInterface::on_port_found(const HcaPort& awaited, HcaPort& found) {
  std::ranges::replace(ports_, &awaited, &found);
  binding_changed_ = true;
  take_link_local();
  refresh();
  if (port_ == &awaited) move_to(found, pkey_);
}

void IpoibInterface::move_to(HcaPort& port, Pkey pkey) {
  port_->remove_user(id());
  on_port_closing();
  inherited_.reset();
  port_ = &port;
  pkey_ = pkey;
  tried_since_ = context().now();
  port_->add_user(id(), *this);
}

SavedLink IpoibInterface::save() const {
  if (inherited_) return *inherited_;
  SavedLink saved{port_->identity().port_guid, pkey_, has_automatic_pkey_, port_->queue_fault()};
  if (!link_) return saved;
  saved.groups = link_->multicast.groups().save();
  saved.paths = link_->peers.paths().save();
  return saved;
}

bool IpoibInterface::inherit(SavedLink saved) {
  const auto port = std::ranges::find(ports_, saved.port,
                                      [](const HcaPort* one) { return one->identity().port_guid; });
  if (port == ports_.end()) return false;
  if (saved.pkey != pkey_) {
    const bool may_choose = has_automatic_pkey_ && saved.has_automatic_pkey &&
                            saved.pkey == hca::partition_at_index_zero((*port)->status());
    if (!may_choose || is_claimed(saved.pkey)) return false;
    binding_changed_ = true;
  }
  if (*port != port_ || saved.pkey != pkey_) move_to(**port, saved.pkey);
  if (saved.queue_fault) port_->inherit_queue_fault(*saved.queue_fault);
  inherited_ = std::move(saved);
  return true;
}

// The SA forgets a port that is down or has left the partition. Whatever else may have changed, the
// records are in the state that any port event leaves them in: in use, and being checked.
void IpoibInterface::use_inherited() {
  if (link_ && !resolver().is_inheriting()) link_->peers.paths().inherit({});
  if (!inherited_ || port_->status().state == hca::LinkState::testing) return;
  SavedLink saved = std::move(*inherited_);
  inherited_.reset();
  if (!link_ || !link_->membership) return;
  link_->peers.paths().inherit(std::move(saved.paths));
  link_->multicast.groups().inherit(saved.groups, context().now());
  link_->multicast.scanner().want(all_multicast_, context().now());
  link_->multicast.scanner().inherit(saved.groups, context().now());
}

void IpoibInterface::on_port_opened() {
  const uint64_t group_seed = context().random();
  link_ = std::make_unique<Link>(link_context(), group_seed, context().random());
  start_connected_mode();
  if (const auto why = fallback()) log::warning("{}: {}", name(), why->text());
  for (const auto& [group, users] : groups()) link_->multicast.listen(group, true);
  on_port_status(/*forgotten=*/true);
}

void IpoibInterface::start_connected_mode() {
  if (!wants_connections_ || link_->connected || !port_->owns_cm()) return;
  link_->connected.emplace(link_context(), link_->peers);
  outlet_changed_ = true;
  advertise();
  link_->peers.publish_all();
}

std::optional<Diagnosis> IpoibInterface::fallback(const Path& root) const {
  if (!wants_connections_ || !link_ || link_->connected) return std::nullopt;
  return hca::ib_cm_in_the_way(
      fmt::format("it runs in datagram mode, because the kernel's ib_cm (or another program) takes "
                  "the connection requests of {}",
                  port_->name()),
      root);
}

std::optional<Diagnosis> IpoibInterface::diagnose_mtu() const {
  if (!carrier_ || wants_connections_ || wanted_mtu_.value_or(0) <= mtu_) return std::nullopt;
  return fabric::diagnose_small_group(mtu_, wanted_mtu_.value_or(0));
}

std::optional<Diagnosis> IpoibInterface::diagnose_join() const {
  const auto& refusal = link_->multicast.groups().broadcast_refusal();
  if (!refusal) return std::nullopt;
  Diagnosis diagnosis = diagnose(*refusal);
  diagnosis.evidence.insert(0, "cannot join the broadcast group: ");
  return diagnosis;
}

std::optional<Diagnosis> IpoibInterface::diagnose_path_mtus() const {
  if (!link_ || !preferred_address(Family::ipv6)) return std::nullopt;
  const std::vector<fabric::PathInfo> paths = link_->peers.paths().list();
  const auto is_narrow = [](const fabric::PathInfo& path) {
    return path.record && ip_mtu(path.record->mtu) < least_ipv6_mtu;
  };
  const auto first = std::ranges::find_if(paths, is_narrow);
  if (first == paths.end()) return std::nullopt;
  const Selected mtu = first->record.value().mtu;
  return Diagnosis{
      Problem::path_mtu_too_low,
      fmt::format(
          "the path to {} has an MTU of {}, so its datagrams carry {} bytes where IPv6 needs "
          "{} (peers affected: {})",
          first->gid, mtu_bytes(mtu.code), ip_mtu(mtu), least_ipv6_mtu,
          std::ranges::count_if(paths, is_narrow)),
      "raise it to 2048, on the ports along the path and in any `mtu-limit` of the subnet "
      "manager's QoS policy"};
}

uint16_t IpoibInterface::largest_mtu() const {
  // It keeps its last MTU while the port is closed.
  if (!link_) return mtu_;
  return link_->connected ? ConnectedMode::largest_mtu(port_->hca().limits()) : datagram_mtu_;
}

uint16_t IpoibInterface::possible_mtu() const {
  return link_ ? std::min(largest_mtu(), wanted_mtu_.value_or(UINT16_MAX)) : mtu_;
}

void IpoibInterface::on_qp_failure(Qpn qpn) {
  link_->qps.on_failure(qpn);
  if (link_->connected) link_->connected->on_qp_failure(qpn);
}

void IpoibInterface::on_port_closing() {
  set_state(false, mtu_);
  link_.reset();
}

void IpoibInterface::on_port_status(bool forgotten) {
  if (!link_) return;
  const Instant now = context().now();
  const std::optional<uint16_t> index = port_->pkey_index(pkey_);
  std::optional<Pkey> membership;
  if (index && port_->status().state == hca::LinkState::active) {
    membership = port_->status().pkeys[*index];
  }
  set_keys();
  // An RC QP keeps the P_Key index that it was created with.
  if (std::exchange(link_->pkey_index, index) != index && link_->connected)
    link_->connected->close_all();
  const std::optional<Pkey> before = std::exchange(link_->membership, membership);
  fabric::Groups& groups = link_->multicast.groups();
  groups.set_port_ability({port_->status().mtu, port_->status().megabits_per_second});
  if (!membership) {
    if (before) groups.stop(now);
    if (!before && !index && port_->obstacle().empty())
      log::warning("{}: waiting: {}", name(), obstacle());
    return;
  }
  if (membership == before && !forgotten) return;
  before ? groups.refresh(now) : groups.start(now);
  link_->multicast.scanner().sweep_soon();
  link_->peers.paths().refresh_all(now);
  // The subnet prefix is part of our address, and a peer learns a new LID by hearing from it.
  advertise();
  if (before) resolver().announce(now);
}

void IpoibInterface::set_keys() {
  const std::optional<uint16_t> index = port_->pkey_index(pkey_);
  link_->qps.set_keys(
      index && link_->qkey ? std::optional(PartitionKeys{*index, *link_->qkey}) : std::nullopt,
      port_->status().mtu);
}

void IpoibInterface::on_trap(Trap trap, const Gid& gid) {
  if (trap == Trap::port_in_service || trap == Trap::port_out_of_service) {
    link_->peers.paths().suspect(gid, context().now());
  } else {
    link_->multicast.groups().on_trap(trap, gid, context().now());
    link_->multicast.scanner().on_trap(trap, gid, context().now());
  }
}

void IpoibInterface::on_queue_closing(size_t worker) {
  outlet_changed_ = true;
  context().workers().run_on(
      worker, [this](Worker& self) { self.egress().set_outlet(link_exit(id()), {}); });
  if (link_->connected) link_->connected->close_all();
  link_->qps.destroy(worker);
}

void IpoibInterface::advance_link() {
  follow_partition();
  use_inherited();
  if (link_) {
    link_->multicast.groups().advance(context().now());
    link_->multicast.scanner().want(all_multicast_, context().now());
    link_->multicast.scanner().advance(context().now());
    link_->peers.advance();
    start_connected_mode();
    if (link_->connected) link_->connected->advance();
    follow_broadcast_group();
    if (link_->qps.advance(context().now())) advertise();
    resolver().keep_silent_neighbours(port_->sa().state() != fabric::SaState::answering);
  }
  const bool carrier = link_ && link_->multicast.groups().broadcast() != nullptr &&
                       !link_->qps.qpns().empty() && link_->qps.fault().empty();
  set_state(carrier, possible_mtu());
  if (carrier) last_up_ = tried_since_ = context().now();
  if (!carrier && ports_.size() > 1) consider_backup();
}

// An interface that names a partition has it, on the backup port too.
bool IpoibInterface::is_claimed(Pkey pkey) const {
  return std::ranges::any_of(ports_,
                             [&](const HcaPort* port) { return port->claim_on(pkey) != nullptr; });
}

Pkey IpoibInterface::wanted_partition() {
  if (!has_automatic_pkey_) return configured_pkey_;
  const std::optional<Pkey> alternative = hca::partition_at_index_zero(port_->status());
  if (alternative && is_claimed(*alternative)) return default_pkey;
  if (!link_ || port_->status().state != hca::LinkState::active) return pkey_;
  const auto& refusal = link_->multicast.groups().broadcast_refusal();
  return link_->partition_chooser.choose(
      {.current = pkey_,
       .group_is_absent = refusal && refusal->group_is_absent(),
       .has_default = port_->pkey_index(default_pkey).has_value(),
       .alternative = alternative},
      context().now());
}

void IpoibInterface::follow_partition() {
  const Pkey wanted = wanted_partition();
  if (wanted == pkey_) return;
  log::info(
      "{}: moving from partition {} to {}{}", name(), pkey_, wanted,
      wanted == default_pkey ? "" : ", which is first in the P_Key table, as it has no `pkey`");
  binding_changed_ = true;
  move_to(*port_, wanted);
}

void IpoibInterface::consider_backup() {
  const auto looks_well = [this](const HcaPort* port) {
    return port->obstacle().empty() && (has_automatic_pkey_ || port->pkey_index(pkey_));
  };
  HcaPort* other = ports_[port_ == ports_[0] ? 1 : 0];
  if (!looks_well(other) || (looks_well(port_) && context().now() - tried_since_ < port_patience))
    return;
  move_log_.warn(context().now(), "{}: moving from {} to {}", name(), port_->name(), other->name());
  move_to(*other, pkey_);
}

bool IpoibInterface::is_failing_over() const {
  return ports_.size() > 1 && link_ && link_->membership &&
         context().now() - last_up_ < failover_grace;
}

void IpoibInterface::follow_broadcast_group() {
  const McMemberRecord* group = link_->multicast.groups().broadcast();
  if (group == nullptr) return;
  link_->peers.paths().set_traffic_class(group->traffic_class);
  if (std::exchange(link_->qkey, group->qkey) != group->qkey) set_keys();
  link_->peers.set_datagram_mtu(ip_mtu(group->mtu));
  if (std::exchange(datagram_mtu_, ip_mtu(group->mtu)) != ip_mtu(group->mtu)) on_mtu_changed();
}

void IpoibInterface::advertise() {
  if (link_->connected) link_->connected->set_datagram_qpns(link_->qps.qpns());
  // A Linux host in connected mode sends to a flagged address by connection or not at all.
  const uint8_t flags = link_->connected ? IpoibAddress::accepts_connections : 0;
  std::vector<LinkAddress> own;
  for (const Qpn qpn : link_->qps.qpns())
    own.emplace_back(IpoibAddress{flags, qpn, port_->status().gid});
  if (own.empty()) return;
  on_address_removed();
  resolver().set_own_addresses(std::move(own), context().now());
}

void IpoibInterface::set_state(bool carrier, uint16_t mtu) {
  const bool outlet_changed = std::exchange(outlet_changed_, false);
  if (carrier == carrier_ && mtu == mtu_ && !outlet_changed) return;
  carrier_ = carrier;
  mtu_ = mtu;
  if (const auto why = diagnose_mtu()) log::warning("{}: {}", name(), why->text());
  refresh();
}

std::string IpoibInterface::obstacle() const {
  if (carrier_) return {};
  if (std::string cause = port_->obstacle(); !cause.empty() || !link_) return cause;
  if (const auto why = diagnose_partition(port_->identity(), port_->status(), pkey_))
    return why->text();
  if (!link_->qps.fault().empty()) return link_->qps.fault();
  if (const auto why = diagnose_join()) return why->text();
  if (const auto why = port_->diagnose_sa()) return why->text();
  return "joining the broadcast group";
}

Outlet IpoibInterface::outlet_for(size_t worker) const noexcept {
  return {port_->queues().queue(worker), uint16_t(worker), is_connected()};
}

void IpoibInterface::send_frame(const neighbour::Frame& frame) {
  if (!link_) return context().drops().count_on(id(), Drop::link_down);
  if (const auto* group = std::get_if<IpAddress>(&frame.destination)) {
    return link_->multicast.send(frame, *group);
  }
  link_->peers.send(frame, std::get<IpoibAddress>(std::get<LinkAddress>(frame.destination)));
}

void IpoibInterface::bind(const IpAddress& address, const LinkAddress& link) {
  if (link_) link_->peers.bind(address, std::get<IpoibAddress>(link));
}

void IpoibInterface::unbind(const IpAddress& address) {
  if (link_) link_->peers.unbind(address);
}

void IpoibInterface::on_group(const IpAddress& group, bool joined) {
  if (link_) link_->multicast.listen(group, joined);
}

void IpoibInterface::on_probe_unanswered(const LinkAddress& link) {
  if (link_) link_->peers.paths().suspect(std::get<IpoibAddress>(link).gid, context().now());
}

void IpoibInterface::on_mtu_changed() {
  if (!link_) return;
  link_->peers.publish_all();
  link_->multicast.publish_all();
}

void IpoibInterface::on_address_removed() {
  if (!link_) return;
  link_->peers.drop_waiting_frames();
  link_->multicast.drop_waiting_frames();
}

}  // namespace ipoib
