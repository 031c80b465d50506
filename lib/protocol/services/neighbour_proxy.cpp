#include "protocol/services/neighbour_proxy.hpp"

#include <algorithm>

#include "protocol/wire/link_codec.hpp"

namespace ipoib::services {
namespace {

constexpr Duration freshness = 3s;
constexpr Duration question_lifetime = 3s;
constexpr Duration check_interval = 5s;
// A host seen on the other link has moved, unless it answers on its old link within this time.
constexpr Duration objection_time = 1s;
constexpr size_t most_askers = 16;
constexpr size_t hosts_per_advance = 1024;
constexpr Duration announcement_pause = 250ms;

LinkType opposite(LinkType side) {
  return side == LinkType::ethernet ? LinkType::infiniband : LinkType::ethernet;
}

}  // namespace

NeighbourProxy::NeighbourProxy(neighbour::Resolver& ethernet, neighbour::Resolver& infiniband,
                               std::vector<IpPrefix> subnets, OnLocated on_located)
    : resolvers_{&ethernet, &infiniband},
      subnets_(std::move(subnets)),
      on_located_(std::move(on_located)) {
  for (neighbour::Resolver* resolver : resolvers_) resolver->set_proxying(subnets_);
}

NeighbourProxy::~NeighbourProxy() {
  for (neighbour::Resolver* resolver : resolvers_) resolver->set_proxying({});
}

bool NeighbourProxy::covers(const IpAddress& ip) const {
  return ip.is_unicast() && std::ranges::any_of(subnets_, [&](const IpPrefix& subnet) {
           return subnet.contains(ip) && subnet.broadcast() != ip;
         });
}

bool NeighbourProxy::is_own(const IpAddress& ip) const {
  return resolvers_[0]->owns(ip) || resolvers_[1]->owns(ip);
}

void NeighbourProxy::on_message(LinkType side, EtherType type, Bytes message, Instant now) {
  Asker sender{side};
  std::optional<IpAddress> wanted;
  if (type == EtherType::arp) {
    const auto arp = ArpPacket::parse(message, side);
    if (!arp) return;
    sender = {side, arp->sender_ip, arp->sender_link};
    if (arp->operation == ArpPacket::Operation::request) wanted = arp->target_ip;
  } else {
    const auto nd = NdPacket::parse(message, side);
    if (!nd) return;
    const bool asks = nd->type == NdPacket::Type::solicitation;
    sender = {side, asks ? nd->source : nd->target, nd->link_address};
    if (!sender.link) sender.link = on(side).find(sender.ip);
    if (asks) wanted = nd->target;
  }
  const ProxyMark mark = proxy_mark_of(message, type, side);
  if (mark == ProxyMark::on_behalf) return;
  const bool can_be_answered = sender.link || sender.ip.is_unspecified();
  if (mark == ProxyMark::none && wanted && wanted != sender.ip && can_be_answered) {
    on_question(*wanted, sender, now);
  }
  on_claim(side, sender.ip, mark, now);
}

NeighbourProxy::Host& NeighbourProxy::add(const IpAddress& ip, LinkType side, Instant now) {
  Host& host = hosts_.emplace(ip, Host{side}).first->second;
  if (!ip.is_v4()) by_group_.emplace(solicited_node(ip), ip);
  checks_.set(ip, now + check_interval);
  on_located_(ip, side);
  return host;
}

std::vector<SavedHost> NeighbourProxy::save(LinkType side) const {
  std::vector<SavedHost> saved = inherited_.at(size_t(side));
  for (const auto& [ip, host] : hosts_) {
    if (host.side == side) saved.push_back({ip, host.is_gateway});
  }
  return saved;
}

void NeighbourProxy::adopt_batch(LinkType side, Instant now) {
  if (!on(side).sender().is_ready()) return;
  std::vector<SavedHost>& waiting = inherited_.at(size_t(side));
  for (size_t i = 0; i < hosts_per_advance && !waiting.empty(); ++i, waiting.pop_back()) {
    const auto& [ip, is_gateway] = waiting.back();
    if (!covers(ip) || is_own(ip)) continue;
    if (hosts_.size() < most_hosts && !hosts_.contains(ip)) {
      add(ip, side, now).is_gateway = is_gateway;
    }
    if (side == LinkType::ethernet) announcements_.set({ip, false}, now);
  }
}

void NeighbourProxy::announce_inherited(Instant now) {
  neighbour::Resolver& infiniband = on(LinkType::infiniband);
  while (infiniband.sender().is_ready() && announcement_rate_.allows(now)) {
    const auto due = announcements_.pop_due(now);
    if (!due) return;
    const auto& [ip, is_repeat] = *due;
    const auto found = hosts_.find(ip);
    if (found == hosts_.end()) continue;
    const Host& host = found->second;
    if (host.side != LinkType::ethernet || host.is_gateway || host.rivalled) continue;
    announcement_rate_.book(now);
    infiniband.announce_for(ip, /*overrides=*/true);
    if (!is_repeat) announcements_.set({ip, true}, now + announcement_pause);
  }
}

// Only a host in the neighbour cache gets an entry, so requests between other hosts cost nothing.
void NeighbourProxy::on_claim(LinkType side, const IpAddress& ip, ProxyMark mark, Instant now) {
  if (!covers(ip) || is_own(ip)) return;
  const auto found = hosts_.find(ip);
  if (found == hosts_.end() && (hosts_.size() == most_hosts || !on(side).find(ip))) return;
  Host& host = found == hosts_.end() ? add(ip, side, now) : found->second;
  host.is_gateway = mark == ProxyMark::own;
  if (host.side == side) {
    host.heard = now;
    host.rivalled.reset();
    answer_waiting(ip, host, now);
  } else if (host.is_gateway && on(host.side).find(ip)) {
    return;  // a proxy is on both links, and two proxies would probe each other for ever
  } else if (!host.rivalled) {
    host.rivalled = now;
    on(host.side).verify(ip, now);
    checks_.set(ip, now + objection_time);
  }
}

// Duplicate address detection may come from the known host itself, just moved to the other link. So
// it is answered only after a new probe, never from the table.
void NeighbourProxy::on_question(const IpAddress& target, const Asker& asker, Instant now) {
  if (!covers(target) || on(asker.side).owns(target)) return;
  const LinkType other = opposite(asker.side);
  if (on(other).owns(target)) return answer(target, asker, now);
  if (const auto found = hosts_.find(target); found != hosts_.end()) {
    const Host& host = found->second;
    const bool is_fresh = now - host.heard < freshness && !host.rivalled;
    if (is_fresh && (host.side == asker.side || host.is_gateway)) return;
    if (is_fresh && !asker.ip.is_unspecified()) return answer(target, asker, now);
  }
  if (!on(other).verify(target, now)) return;
  if (questions_.size() == most_open_questions && !questions_.contains(target)) return;
  std::vector<Asker>& askers = questions_[target];
  if (askers.size() < most_askers && std::ranges::count(askers, asker) == 0) {
    askers.push_back(asker);
  }
  question_lapses_.set(target, now + question_lifetime);
}

void NeighbourProxy::answer(const IpAddress& target, const Asker& asker, Instant now) {
  if (!asker.link) return on(asker.side).announce_for(target, /*overrides=*/false);
  on(asker.side).answer_for(target, asker.ip, *asker.link, now);
}

void NeighbourProxy::answer_waiting(const IpAddress& ip, const Host& host, Instant now) {
  const auto found = questions_.find(ip);
  if (found == questions_.end() || host.is_gateway) return;
  // Requests from the host's own link stay pending, in case it is about to move.
  std::vector<Asker> askers = std::exchange(found->second, {});
  for (const Asker& asker : askers) {
    asker.side == host.side ? found->second.push_back(asker) : answer(ip, asker, now);
  }
}

void NeighbourProxy::on_miss(LinkType side, const IpAddress& ip, Instant now) {
  if (!covers(ip) || is_own(ip)) return;
  const auto found = hosts_.find(ip);
  if (found == hosts_.end() || !on(found->second.side).find(ip)) on(opposite(side)).verify(ip, now);
}

void NeighbourProxy::on_unheard_solicitation(const IpAddress& group, Instant now) {
  for (auto next = by_group_.lower_bound({group, {}});
       next != by_group_.end() && next->first == group; ++next) {
    if (hosts_.at(next->second).side != LinkType::ethernet) continue;
    on_question(next->second, {LinkType::infiniband}, now);
  }
}

void NeighbourProxy::advance(Instant now) {
  for (const LinkType side : {LinkType::ethernet, LinkType::infiniband}) adopt_batch(side, now);
  announce_inherited(now);
  while (const auto ip = question_lapses_.pop_due(now)) questions_.erase(*ip);
  while (const auto ip = checks_.pop_due(now)) check(*ip, now);
}

void NeighbourProxy::check(const IpAddress& ip, Instant now) {
  Host& host = hosts_.at(ip);
  if (is_own(ip) || (!host.rivalled && !on(host.side).find(ip))) {
    hosts_.erase(ip);
    by_group_.erase({solicited_node(ip), ip});
    return on_located_(ip, std::nullopt);
  }
  checks_.set(ip, now + check_interval);
  if (!host.rivalled) return;
  // Hosts on its old link still have its own link address cached, and now need ours.
  if (!host.is_gateway) on(host.side).announce_for(ip, /*overrides=*/true);
  host = {opposite(host.side), *host.rivalled, host.is_gateway};
  on_located_(ip, host.side);
  on(host.side).verify(ip, now);
}

}  // namespace ipoib::services
