// Hands the engine the frames that are routed to InfiniBand, and leaves all others to the kernel.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
// After the kernel's types, which they use.
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "divert.h"

struct ipv4_key {
  __u32 length;
  __be32 address;
};

struct ipv6_key {
  __u32 length;
  struct in6_addr address;
};

// Every route, with 1 for those that lead to InfiniBand: a longer prefix may take part of one back.
struct {
  __uint(type, BPF_MAP_TYPE_LPM_TRIE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, divert_most_prefixes);
  __type(key, struct ipv4_key);
  __type(value, __u8);
} ipv4_routes SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_LPM_TRIE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, divert_most_prefixes);
  __type(key, struct ipv6_key);
  __type(value, __u8);
} ipv6_routes SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_XSKMAP);
  __uint(max_entries, divert_most_queues);
  __type(key, __u32);
  __type(value, __u32);
} sockets SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct divert_settings);
} settings SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, divert_loss_count);
  __type(key, __u32);
  __type(value, __u64);
} losses SEC(".maps");

// Without CAP_PERFMON, the verifier of Linux 6.1 lets a program neither read the frame in place nor
// build a key on its stack.
struct scratch {
  struct ipv4_key ipv4_key;
  struct ipv6_key ipv6_key;
  struct ipv6hdr ipv6;
  struct ethhdr ethernet;
  __u8 icmp_type;
};

struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct scratch);
} scratches SEC(".maps");

// RFC 4861 section 4: from router solicitation to redirect.
enum { first_nd_type = 133, last_nd_type = 137 };

static __always_inline int is_diverted(void* routes, const void* key) {
  const __u8* to_infiniband = bpf_map_lookup_elem(routes, key);
  return to_infiniband && *to_infiniband;
}

#define READ(frame, offset, object) \
  (bpf_xdp_load_bytes(frame, offset, &(object), sizeof(object)) == 0)

// A default route covers addresses that are never routed, so these two leave those out.
static __always_inline int wants_ipv4(struct xdp_md* frame, struct scratch* copy) {
  struct ipv4_key* key = &copy->ipv4_key;
  if (!READ(frame, ETH_HLEN + offsetof(struct iphdr, daddr), key->address)) return 0;
  const __u32 to = bpf_ntohl(key->address);
  if (to >> 24 == 0 || to >> 24 == 127 || to >> 16 == 0xa9fe || to >> 28 == 0xe || to == ~0U) {
    return 0;
  }
  key->length = 32;
  return is_diverted(&ipv4_routes, key);
}

static __always_inline int wants_ipv6(struct xdp_md* frame, struct scratch* copy) {
  if (!READ(frame, ETH_HLEN, copy->ipv6)) return 0;
  const __u16 first = bpf_ntohs(copy->ipv6.daddr.in6_u.u6_addr16[0]);
  if (first >> 8 == 0xff || first >> 6 == 0xfe80 >> 6) return 0;
  if (copy->ipv6.nexthdr == IPPROTO_ICMPV6 && copy->ipv6.hop_limit == 255 &&
      READ(frame, ETH_HLEN + sizeof copy->ipv6, copy->icmp_type) &&
      copy->icmp_type >= first_nd_type && copy->icmp_type <= last_nd_type) {
    return 0;
  }
  copy->ipv6_key.length = 128;
  copy->ipv6_key.address = copy->ipv6.daddr;
  return is_diverted(&ipv6_routes, &copy->ipv6_key);
}

static __always_inline int wants(struct xdp_md* frame) {
  const __u32 only = 0;
  const struct divert_settings* set = bpf_map_lookup_elem(&settings, &only);
  if (!set || !set->enabled) return 0;
  struct scratch* copy = bpf_map_lookup_elem(&scratches, &only);
  if (!copy || !READ(frame, 0, copy->ethernet)) return 0;
  for (int i = 0; i < ETH_ALEN; ++i) {
    if (copy->ethernet.h_dest[i] != set->mac[i]) return 0;
  }
  if (copy->ethernet.h_proto == bpf_htons(ETH_P_IP)) return wants_ipv4(frame, copy);
  return copy->ethernet.h_proto == bpf_htons(ETH_P_IPV6) && wants_ipv6(frame, copy);
}

SEC("xdp")
int dpdk_ipoib(struct xdp_md* frame) {
  if (!wants(frame)) return XDP_PASS;

  const int fits = bpf_xdp_get_buff_len(frame) <= divert_longest_frame;
  if (fits && bpf_redirect_map(&sockets, frame->rx_queue_index, XDP_DROP) == XDP_REDIRECT) {
    return XDP_REDIRECT;
  }
  // Not to the kernel, which might forward it past the engine's rules.
  const __u32 reason = fits ? divert_no_socket : divert_too_long;
  __u64* lost = bpf_map_lookup_elem(&losses, &reason);
  if (lost) __sync_fetch_and_add(lost, 1);
  return XDP_DROP;
}
