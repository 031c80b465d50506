#include "linux/mirror.hpp"

#include <sys/socket.h>

#include <linux/nexthop.h>
#include <linux/rtnetlink.h>

#include <algorithm>

#include "base/error.hpp"

namespace ipoib::kernel {
namespace {

constexpr size_t work_per_call = 256;
constexpr int prompt_retries = 3;
constexpr Duration longest_rest = 1s;

}  // namespace

Mirror::Mirror(Listener& listener, int buffer_bytes)
    : listener_(listener),
      ready_(epoll_create1(EPOLL_CLOEXEC)),
      routes_(nexthops_, listener),
      memberships_(listener) {
  // The second lifts net.core.rmem_max, given the privilege. A small buffer only costs resyncs.
  for (const int option : {SO_RCVBUF, SO_RCVBUFFORCE}) {
    setsockopt(netlink_.fd(), SOL_SOCKET, option, &buffer_bytes, sizeof buffer_bytes);
  }
  for (const int group : {RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR, RTNLGRP_NEXTHOP,
                          RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV6_ROUTE}) {
    netlink_.join(group);
  }
  for (const int source : {netlink_.fd(), more_work_.fd()}) {
    epoll_event event{.events = EPOLLIN};
    if (epoll_ctl(ready_.get(), EPOLL_CTL_ADD, source, &event) != 0) {
      throw Error("cannot watch the netlink socket: {}", error_text());
    }
  }
  more_work_.ring();
}

void Mirror::process(Instant now) {
  more_work_.clear();
  // After ENOBUFS the kernel reports no more losses until the socket is drained, so dumps wait.
  if (read(now)) continue_resync(now);
  routes_.review(work_per_call);
  if (routes_.reviewing() || resync_due(now) || (stage_ != Stage::idle && !dumping_)) {
    more_work_.ring();
  }
}

void Mirror::advance(Instant now) {
  if (resync_due(now)) more_work_.ring();
  memberships_.advance(now);
}

std::vector<IpPrefix> Mirror::addresses_of(int ifindex) const {
  std::vector<IpPrefix> found;
  for (const auto& [holder, address] : addresses_.keys()) {
    if (holder == ifindex) found.push_back(address);
  }
  return found;
}

// True if it emptied the socket.
bool Mirror::read(Instant now) {
  for (size_t work = 0; work < work_per_call; ++work) {
    auto [datagram, overflowed] = netlink_.receive();
    if (overflowed) {
      ++statistics_.overflows;
      dump_incomplete_ = true;
      want_resync();
    } else if (datagram.empty()) {
      return true;
    }
    while (const auto message = take_message(datagram)) {
      handle(*message, now);
      ++work;
    }
  }
  return false;
}

void Mirror::handle(const Message& message, Instant now) {
  const bool dumped = message.port == netlink_.port();
  if (dumped && (message.flags & NLM_F_DUMP_INTR) != 0) dump_incomplete_ = true;
  bool unannounced = false;
  if (auto route = parse_route(message)) {
    if (dumped) {
      routes_.add_dumped(std::move(*route));
    } else {
      routes_.apply(std::move(*route));
    }
  } else if (const auto link = parse_link(message)) {
    unannounced = update(*link);
  } else if (const auto address = parse_address(message)) {
    unannounced = update(*address);
  } else if (const auto nexthop = parse_nexthop(message)) {
    unannounced = update(*nexthop);
  } else if (const auto outcome = parse_outcome(message); outcome && dumped) {
    end_dump(*outcome, now);
  }
  if (dumped) return;
  if (unannounced) want_resync();
  // A route dump resumes by counting, so a change can make it skip routes, and no flag says so.
  if (stage_ == Stage::routes && (message.type == RTM_NEWROUTE || message.type == RTM_DELROUTE)) {
    dump_incomplete_ = true;
  }
}

bool Mirror::update(const LinkReport& report) {
  const Link& link = report.link;
  if (link.gone) {
    if (links_.erase(link.ifindex)) listener_.on_link(link);
    return true;
  }
  const auto before = links_.set(link.ifindex, report);
  if (before == report) return false;
  memberships_.may_have_changed();
  if (!before || before->link != link) listener_.on_link(link);
  return before && (before->state != report.state || before->link.master != link.master);
}

bool Mirror::update(const AddressReport& report) {
  const std::pair key(report.ifindex, report.address);
  const bool changed = report.gone ? addresses_.erase(key) : !addresses_.set(key, {});
  if (changed) listener_.on_address(report.ifindex, report.address, !report.gone);
  return report.address.address.is_v4() && (changed || report.gone);
}

bool Mirror::update(const NexthopReport& report) {
  if (report.gone) {
    nexthops_.erase(report.id);
    return true;
  }
  const auto before = nexthops_.set(report.id, report.nexthop);
  if (!before || *before == report.nexthop) return false;
  routes_.request_review();
  // A route through a blackhole object was listed with that type in place of its own.
  const Nexthop* sole =
      before->members.size() == 1 ? nexthops_.find(before->members[0].id) : nullptr;
  return before->blackhole || (sole != nullptr && sole->blackhole);
}

void Mirror::want_resync() {
  resync_at_ = rested_;
  retries_ = 0;
}

bool Mirror::resync_due(Instant now) const {
  return stage_ == Stage::idle && resync_at_ && *resync_at_ <= now;
}

void Mirror::continue_resync(Instant now) {
  if (resync_due(now)) {
    ++statistics_.resyncs;
    resync_at_.reset();
    resync_began_ = now;
    retry_ = false;
    stage_ = Stage::links;
  }
  if (stage_ == Stage::review) {
    if (!routes_.reviewing()) end_resync(now);
  } else if (stage_ != Stage::idle && !dumping_) {
    start_dump();
  }
}

// Links come first even if only routes are in doubt: their dump waits for the kernel's RTNL lock,
// and so for the end of the change whose notification caused this resync.
void Mirror::start_dump() {
  dumping_ = true;
  dump_incomplete_ = false;
  if (stage_ == Stage::links) {
    links_.unmark();
    Request request(RTM_GETLINK, NLM_F_DUMP, ifinfomsg{});
    netlink_.send(request.put<uint32_t>(IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS));
  } else if (stage_ == Stage::addresses) {
    addresses_.unmark();
    netlink_.send(Request(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{}));
  } else if (stage_ == Stage::nexthops) {
    nexthops_.unmark();
    netlink_.send(Request(RTM_GETNEXTHOP, NLM_F_DUMP, nhmsg{}));
  } else {
    routes_.begin_dump();
    netlink_.send(Request(RTM_GETROUTE, NLM_F_DUMP, rtmsg{}));
  }
}

void Mirror::end_dump(const Outcome& outcome, Instant now) {
  if (!dumping_ || outcome.error == ENOBUFS) return;  // the dump goes on once there is room
  dumping_ = false;
  if (outcome.error != 0) {
    stage_ = Stage::idle;
    resync_at_ = rested_ = now + longest_rest;
    return;
  }
  retry_ |= dump_incomplete_;
  if (stage_ == Stage::routes) {
    routes_.end_dump(!dump_incomplete_);
  } else if (!dump_incomplete_) {
    sweep();
  }
  stage_ = Stage(uint8_t(stage_) + 1);
}

void Mirror::sweep() {
  if (stage_ == Stage::links) {
    for (const int ifindex : links_.sweep()) listener_.on_link({.ifindex = ifindex, .gone = true});
  } else if (stage_ == Stage::addresses) {
    for (const auto& [ifindex, address] : addresses_.sweep()) {
      listener_.on_address(ifindex, address, false);
    }
  } else {
    nexthops_.sweep();
  }
}

// Resyncs take at most half of the control core's time, and a tenth once route churn has
// interrupted several dumps in a row.
void Mirror::end_resync(Instant now) {
  stage_ = Stage::idle;
  finished_resync_ = statistics_.resyncs;
  const Duration took = std::min(now - resync_began_, longest_rest);
  rested_ = now + took;
  if (resync_at_) {
    resync_at_ = rested_;
  } else if (retry_) {
    retries_ = std::min(retries_ + 1, prompt_retries);
    resync_at_ = retries_ < prompt_retries ? rested_ : now + 9 * took;
  }
}

}  // namespace ipoib::kernel
