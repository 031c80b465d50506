#pragma once

#include <optional>

#include "protocol/wire/ip.hpp"

// IEEE 802.1Q tags.
namespace ipoib {

inline constexpr size_t vlan_tag_size = 4;
inline constexpr uint16_t vlan_mask = 0xfff;
inline constexpr EtherType service_vlan{0x88a8};  // 802.1ad

constexpr bool is_tag(EtherType type) noexcept {
  return type == EtherType::vlan || type == service_vlan;
}

// What follows a frame's addresses and tags.
struct FramePayload {
  static constexpr size_t most_tags = 4;
  static constexpr size_t largest_offset = sizeof(EthernetHeader) + most_tags * vlan_tag_size;

  size_t offset = sizeof(EthernetHeader);
  EtherType type{};               // in an 802.3 frame, a length
  bool has_priority_tag = false;  // one of VLAN 0

  bool is_tagged() const noexcept { return offset != sizeof(EthernetHeader); }

  // Nothing if the frame ends before it, or has more than `most_tags`.
  static std::optional<FramePayload> find(Bytes frame) noexcept {
    for (FramePayload payload; payload.offset <= largest_offset; payload.offset += vlan_tag_size) {
      const auto type = read_at<Be16>(frame, payload.offset - sizeof(Be16));
      if (!type) break;
      payload.type = EtherType{uint16_t{*type}};
      if (!is_tag(payload.type)) return payload;
      const uint16_t tag = read_at<Be16>(frame, payload.offset).value_or(Be16{});
      payload.has_priority_tag |= (tag & vlan_mask) == 0;
    }
    return std::nullopt;
  }
};

}  // namespace ipoib
