#include "protocol/wire/ip.hpp"

#include "protocol/wire/checksum.hpp"

namespace ipoib {
namespace {

Ipv4Header ipv4_header(const IpFields& fields) {
  Ipv4Header header{.version_and_length = 0x45,
                    .type_of_service = fields.traffic_class,
                    .total_length = uint16_t(sizeof(Ipv4Header) + fields.payload_length),
                    .identification = fields.identification,
                    .fragment = fields.dont_fragment ? Ipv4Header::dont_fragment : uint16_t{0},
                    .time_to_live = fields.hop_limit,
                    .protocol = fields.protocol,
                    .checksum = 0,
                    .source = fields.source.to_v4(),
                    .destination = fields.destination.to_v4()};
  header.checksum = Checksum().add(bytes_of(header)).finish();
  return header;
}

Ipv6Header ipv6_header(const IpFields& fields) {
  return {.version_class_and_flow = 6U << 28 | uint32_t{fields.traffic_class} << 20,
          .payload_length = fields.payload_length,
          .next_header = fields.protocol,
          .hop_limit = fields.hop_limit,
          .source = fields.source,
          .destination = fields.destination};
}

std::optional<Transport> find_ipv4_transport(Bytes packet) {
  const auto header = load<Ipv4Header>(packet.data());
  if (header.size() < sizeof header || header.size() > packet.size()) return std::nullopt;
  const bool is_later = (header.fragment & Ipv4Header::offset_mask) != 0;
  return Transport{.protocol = header.protocol,
                   .offset = uint32_t(header.size()),
                   .is_fragment = is_later || (header.fragment & Ipv4Header::more_fragments) != 0,
                   .is_later_fragment = is_later};
}

size_t extension_header_size(uint8_t protocol, size_t length_field) {
  if (protocol == ip_protocol::fragment) return sizeof(Ipv6FragmentHeader);
  return protocol == ip_protocol::authentication ? 4 * (length_field + 2) : 8 * (length_field + 1);
}

std::optional<Transport> find_ipv6_transport(Bytes packet) {
  Transport found{.protocol = packet[offsetof(Ipv6Header, next_header)],
                  .offset = sizeof(Ipv6Header)};
  for (int count = 0; is_extension_header(found.protocol) && !found.is_later_fragment; ++count) {
    const Bytes rest = packet.subspan(found.offset);
    if (count == most_extension_headers || rest.size() < 2) return std::nullopt;
    const size_t size = extension_header_size(found.protocol, rest[1]);
    if (size > rest.size()) return std::nullopt;
    found.is_source_routed |=
        found.protocol == ip_protocol::routing && rest[2] == 0 && rest[3] != 0;
    if (found.protocol == ip_protocol::fragment) {
      if (found.fragment_header == 0) found.fragment_header = found.offset;
      const uint16_t fragment = load<Ipv6FragmentHeader>(rest.data()).fragment;
      found.is_later_fragment = (fragment & Ipv6FragmentHeader::offset_mask) != 0;
      found.is_fragment = found.is_fragment || found.is_later_fragment ||
                          (fragment & Ipv6FragmentHeader::more_fragments) != 0;
    }
    found.protocol = rest[0];
    found.offset += size;
  }
  return found;
}

constexpr uint8_t no_operation = 1;

// Until an option is malformed, or inspect(offset, length) finds fault with it.
Ipv4OptionsVerdict walk_options(Bytes header, const auto& inspect) noexcept {
  constexpr uint8_t end_of_list = 0;
  const size_t end = header.size();
  for (size_t at = sizeof(Ipv4Header); at < end && header[at] != end_of_list;) {
    if (header[at] == no_operation) {
      ++at;
      continue;
    }
    if (at + 1 == end) return {Ipv4Options::malformed, uint8_t(at)};
    const size_t length = header[at + 1];
    if (length < 2 || at + length > end) return {Ipv4Options::malformed, uint8_t(at + 1)};
    if (const Ipv4Options kind = inspect(at, length); kind != Ipv4Options::ok)
      return {kind, uint8_t(at)};
    at += length;
  }
  return {};
}

}  // namespace

size_t write_ip_header(MutableBytes out, const IpFields& fields) noexcept {
  const size_t size = ip_header_size(fields.destination.family());
  if (out.size() < size) return 0;
  if (fields.destination.is_v4()) {
    store(out.data(), ipv4_header(fields));
  } else {
    store(out.data(), ipv6_header(fields));
  }
  return size;
}

std::optional<Transport> find_transport(Bytes packet) noexcept {
  const auto family = family_of(packet);
  if (!family) return std::nullopt;
  return family == Family::ipv4 ? find_ipv4_transport(packet) : find_ipv6_transport(packet);
}

Ipv4OptionsVerdict inspect_ipv4_options(Bytes packet) noexcept {
  constexpr uint8_t loose_source_route = 131;
  constexpr uint8_t strict_source_route = 137;

  const auto transport = family_of(packet) == Family::ipv4 ? find_transport(packet) : std::nullopt;
  if (!transport) return {Ipv4Options::malformed, 0};
  return walk_options(packet.first(transport->offset), [&](size_t at, size_t /*length*/) {
    const bool is_route = packet[at] == loose_source_route || packet[at] == strict_source_route;
    return is_route ? Ipv4Options::source_route : Ipv4Options::ok;
  });
}

void blank_uncopied_options(MutableBytes header) noexcept {
  constexpr uint8_t copied = 0x80;
  walk_options(header, [&](size_t at, size_t length) {
    if ((header[at] & copied) == 0) std::ranges::fill(header.subspan(at, length), no_operation);
    return Ipv4Options::ok;
  });
}

}  // namespace ipoib
