#include "linux/neighbours.hpp"

#include <sys/socket.h>

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

namespace ipoib::kernel {
namespace {

constexpr int neighbour_events_per_call = 256;

Request neighbour_request(uint16_t type, uint16_t flags, int ifindex, const IpAddress& address) {
  const ndmsg header{.ndm_family = uint8_t(address.is_v4() ? AF_INET : AF_INET6),
                     .ndm_ifindex = ifindex,
                     .ndm_flags = uint8_t(type == RTM_NEWNEIGH ? NTF_USE : 0)};
  return Request(type, flags, header).put_bytes(NDA_DST, address.wire_bytes());
}

}  // namespace

Neighbours::Neighbours(int ifindex, Listener listener)
    : ifindex_(ifindex), listener_(std::move(listener)) {
  events_.join(RTNLGRP_NEIGH);
}

void Neighbours::process() {
  for (int events = 0; events < neighbour_events_per_call || is_behind_; ++events) {
    auto [datagram, overflowed] = events_.receive();
    is_behind_ |= overflowed;
    if (datagram.empty() && !overflowed) break;
    // The dump that follows supersedes these notifications.
    if (is_behind_) continue;
    while (const auto message = take_message(datagram)) {
      const auto report = parse_neighbour(*message);
      if (report && report->ifindex == ifindex_) apply(report->address, report->entry);
    }
  }
  if (std::exchange(is_behind_, false)) read_all();
}

void Neighbours::read_all() {
  std::map<IpAddress, std::optional<Neighbour>> latest;
  for (const auto& [address, entry] : entries_) latest.emplace(address, std::nullopt);
  Request request(RTM_GETNEIGH, NLM_F_DUMP, ndmsg{});
  const Outcome outcome =
      requests_.attempt(request.put(NDA_IFINDEX, ifindex_), [&](const Message& message) {
        const auto report = parse_neighbour(message);
        if (report && report->ifindex == ifindex_) latest[report->address] = report->entry;
      });
  // An interrupted dump may miss entries, so it deletes none. The next event dumps again.
  is_behind_ = outcome.error != 0 || outcome.interrupted;
  for (const auto& [address, entry] : latest) {
    if (entry || !is_behind_) apply(address, entry);
  }
}

void Neighbours::apply(const IpAddress& address, const std::optional<Neighbour>& entry) {
  if (!entry) {
    if (entries_.erase(address) != 0) listener_(address, entry);
    return;
  }
  const auto [known, is_new] = entries_.try_emplace(address, *entry);
  // The kernel does not notify NUD_INCOMPLETE, so two NUD_FAILED may come in a row.
  if (std::exchange(known->second, *entry) != *entry || is_new ||
      entry->state == Neighbour::State::failed) {
    listener_(address, entry);
  }
}

int Neighbours::use(const IpAddress& address) {
  // NTF_USE would turn an administrator's entry, even one not yet notified, into a dynamic one.
  std::optional<NeighbourReport> current;
  requests_.attempt(neighbour_request(RTM_GETNEIGH, 0, ifindex_, address),
                    [&](const Message& message) { current = parse_neighbour(message); });
  if (current && current->entry && current->entry->is_administered) return 0;
  return requests_.attempt(neighbour_request(RTM_NEWNEIGH, NLM_F_CREATE, ifindex_, address)).error;
}

}  // namespace ipoib::kernel
