#include "manage/daemon/address_filter.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace ipoib {

AddressFilter::AddressFilter(std::string_view text) {
  if (const std::optional<IpAddress> address = IpAddress::parse(text)) {
    prefix_ = IpPrefix::host(*address);
    for (int length = 0; length <= address->bit_count(); ++length) {
      covering_.push_back(IpPrefix{*address, uint8_t(length)}.network());
    }
  } else if (const std::optional<IpPrefix> prefix = IpPrefix::parse(text)) {
    prefix_ = prefix->network();
  } else if (!text.empty()) {
    throw Error("'{}' is no address or prefix: write it like 192.0.2.7 or 2001:db8::/32", text);
  }
}

std::optional<IpAddress> AddressFilter::seek(const IpAddress& from) const {
  // IPv4 lies in the midst of IPv6, as ::ffff:0:0/96.
  constexpr IpAddress after_ipv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  if (!prefix_ || prefix_->contains(from)) return from;
  if (from < prefix_->address) return prefix_->address;
  if (from.is_v4() && prefix_->contains(after_ipv4)) return after_ipv4;
  return std::nullopt;
}

std::optional<IpPrefix> AddressFilter::seek(const IpPrefix& from) const {
  if (!covering_.empty()) {
    const auto next = std::ranges::lower_bound(covering_, from);
    return next == covering_.end() ? std::nullopt : std::optional(*next);
  }
  if (prefix_ && from < *prefix_) return prefix_;
  const std::optional<IpAddress> next = seek(from.address);
  if (!next) return std::nullopt;
  return *next == from.address ? from : IpPrefix{*next, 0};
}

}  // namespace ipoib
