#pragma once

#include "protocol/wire/bytes.hpp"
#include "protocol/wire/link_address.hpp"

// How gateways that proxy ARP and ND know each other's messages: eight bytes at the end, which
// hosts ignore. After ARP they are padding; in ND they are an option of RFC 4727's type 253.
namespace ipoib {

enum class ProxyMark : uint8_t {
  none,
  own,        // a gateway speaks for itself
  on_behalf,  // it speaks for a host on its other link
};

inline constexpr size_t proxy_mark_size = 8;

// The buffer holds a message of `size` bytes, and has room for the mark. Returns the new size.
size_t add_proxy_mark(MutableBytes buffer, size_t size, EtherType type, ProxyMark mark) noexcept;
// Of a message that has been parsed.
ProxyMark proxy_mark_of(Bytes message, EtherType type, LinkType link) noexcept;

}  // namespace ipoib
