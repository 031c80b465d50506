#include "linux/memberships.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/error.hpp"

namespace ipoib::kernel {
namespace {

// The period grows with the files, which keeps the cost of an idle host near a thousandth of a
// core.
constexpr Duration shortest_period = 80ms;
constexpr Duration longest_period = 2s;
constexpr Duration period_per_byte = 20us;
constexpr int hints_per_period = 32;

std::string read_all(const FileDescriptor& file) {
  std::string text;
  std::array<char, 4096> block{};
  while (file) {
    const ssize_t size = pread(file.get(), block.data(), block.size(), off_t(text.size()));
    if (size < 0) throw Error("cannot read the host's multicast groups: {}", error_text());
    if (size == 0) break;
    text.append(block.data(), size);
  }
  return text;
}

}  // namespace

Memberships::Memberships(Listener& listener)
    : listener_(listener), igmp_(open("/proc/thread-self/net/igmp", O_RDONLY | O_CLOEXEC)) {
  if (!igmp_) throw Error("cannot open /proc/net/igmp: {}; mount /proc", error_text());
  igmp6_ = FileDescriptor(open("/proc/thread-self/net/igmp6", O_RDONLY | O_CLOEXEC));
}

void Memberships::watch(int ifindex) {
  watched_.insert(ifindex);
  hinted_ = true;
}

void Memberships::unwatch(int ifindex) {
  watched_.erase(ifindex);
  std::erase_if(joined_, [&](const Membership& joined) { return joined.ifindex == ifindex; });
}

std::set<Membership> Memberships::read() {
  const std::string ipv4 = read_all(igmp_);
  const std::string ipv6 = read_all(igmp6_);
  const auto size = Duration::rep(ipv4.size() + ipv6.size());
  period_ = std::clamp(size * period_per_byte, shortest_period, longest_period);
  std::set<Membership> found;
  for (const auto& family : {parse_igmp(ipv4), parse_igmp6(ipv6)}) {
    for (const Membership& membership : family) {
      if (watched_.contains(membership.ifindex)) found.insert(membership);
    }
  }
  return found;
}

void Memberships::advance(Instant now) {
  if (watched_.empty() || now < last_read_ + (hinted_ ? period_ / hints_per_period : period_))
    return;
  hinted_ = false;
  last_read_ = now;
  std::set<Membership> current = read();
  // A file of several pages skips a line if an earlier one goes meanwhile, so look twice.
  if (!std::ranges::includes(current, joined_)) current.merge(read());
  const std::set<Membership> before = std::exchange(joined_, current);
  const auto report = [&](const auto& these, const auto& except, bool joined) {
    for (const Membership& one : these) {
      if (!except.contains(one) && watched_.contains(one.ifindex)) {
        listener_.on_membership(one.ifindex, one.group, joined);
      }
    }
  };
  report(before, current, false);
  report(current, before, true);
}

}  // namespace ipoib::kernel
