#include "device/drop.hpp"

namespace ipoib {
namespace {

struct Description {
  std::string_view name;
  std::string_view meaning;
};

// A switch, so that the compiler notices a reason without a description.
constexpr Description describe(Drop reason) {
#define REASON(name, meaning)              \
  case Drop::name: return { #name, meaning \
    }
  switch (reason) {
    REASON(no_buffer, "The packet pool was empty");
    REASON(receive_ring_full,
           "A device received faster than the workers took packets. An InfiniBand port's count "
           "includes the kernel's queues and other programs', and RC retries");
    REASON(receive_error, "The device reported a damaged or failed receive");
    REASON(truncated_frame, "Shorter than its link header");
    REASON(unknown_ether_type, "Neither IPv4, IPv6 nor ARP");
    REASON(unknown_vlan, "No interface has its VLAN tag");
    REASON(other_host, "Addressed to another station's MAC");
    REASON(interface_down, "Its interface is set down");
    REASON(bad_host_offload, "The host asked for an offload that does not fit the packet");
    REASON(bad_ip_header, "Wrong version, header length or options");
    REASON(bad_ip_checksum, "Wrong IPv4 header checksum");
    REASON(truncated_packet, "Shorter than its IP header says");
    REASON(martian_source, "A source address that no host can have");
    REASON(martian_destination, "A destination address that cannot be routed");
    REASON(beyond_scope, "A link-local address would leave its link");
    REASON(link_broadcast, "Unicast transit traffic in a link-layer broadcast or multicast");
    REASON(source_route, "Carries an IPv4 source route");
    REASON(ttl_expired, "Its TTL or hop limit ran out");
    REASON(no_route, "No route to its destination");
    REASON(blackhole_route, "Matched a blackhole route");
    REASON(unreachable_route, "Matched an unreachable or prohibit route");
    REASON(partition_isolation,
           "Would cross to another VRF, or to a partition that forward_to does not name");
    REASON(too_big, "Over the next hop's MTU, and may not be fragmented");
    REASON(no_host_interface, "For the gateway itself, which has no host interface there");
    REASON(not_forwarding, "Forwarding is switched off on the interface that it came in on");
    REASON(linux_not_forwarding,
           "It must go by way of Linux, which would drop it for want of a sysctl");
    REASON(rp_filter, "The sysctl rp_filter is set, and the route to its source does not pass it");
    REASON(rule, "Matched a drop rule");
    REASON(rate_limit, "Over the rate of a limit rule");
    REASON(hidden_headers,
           "Its headers are cut short, split or overlapped, so rules cannot read them");
    REASON(neighbour_flood, "ARP, neighbour discovery, IGMP or MLD over its allowance");
    REASON(host_flood, "For the host, in a flood that kept its worker from other packets");
    REASON(detour_flood,
           "To go by way of Linux, in a flood that kept its worker from other packets");
    REASON(lease_hold_full, "Too many packets were waiting for their flows to get a lease");
    REASON(stage, "Dropped by the application's own packet stage");
    REASON(bad_neighbour_message, "A malformed ARP or neighbour discovery message");
    REASON(control_queue_full, "The queue to or from the control core was full");
    REASON(hold_queue_full, "Too many packets were waiting for a next hop");
    REASON(neighbour_table_full, "No room for another neighbour");
    REASON(neighbour_unreachable, "The next hop did not answer ARP or neighbour discovery");
    REASON(no_path, "The subnet administrator gave no path to the next hop");
    REASON(no_group, "The multicast group is absent or could not be joined");
    REASON(bad_dhcp_message, "A DHCP message that is malformed or over 1500 bytes");
    REASON(dhcp_loop, "A DHCP request that has passed this relay, or over 16 others");
    REASON(dhcp_no_address, "A DHCP request on an interface that has no IPv4 address");
    REASON(dhcp_stray_reply, "A DHCP reply for no relay, or not from one of its servers");
    REASON(dhcp_rate_limit, "Over 1000 DHCP messages a second for one relay");
    REASON(bad_membership_message, "A malformed IGMP or MLD message");
    REASON(membership_table_full, "An IGMP or MLD report that found no room for all its groups");
    REASON(no_listener, "Multicast that no other interface has a listener for");
    REASON(not_querier, "Multicast to or from a link where this gateway is not the querier");
    REASON(reverse_path, "Its source is not routed by the interface that it came in on");
    REASON(link_down, "The outgoing link is down or being repaired");
    REASON(send_queue_full, "The outgoing device took packets slower than they came");
    REASON(handoff_full, "The worker that owns the send queue fell behind");
    REASON(frame_too_long, "Longer than the outgoing device can send");
    REASON(too_many_segments, "In more buffers than the device can gather");
    REASON(send_failed, "The device failed or flushed the send");
    REASON(shutdown, "Still queued when its interface closed");
  }
#undef REASON
  return {};
}

}  // namespace

std::string_view name_of(Drop reason) { return describe(reason).name; }
std::string_view meaning_of(Drop reason) { return describe(reason).meaning; }

}  // namespace ipoib
