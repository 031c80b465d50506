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

// RFC 4861 section 4: from router solicitation to redirect.
enum { first_nd_type = 133, last_nd_type = 137 };

static __always_inline int is_diverted(void* routes, const void* key) {
  const __u8* to_infiniband = bpf_map_lookup_elem(routes, key);
  return to_infiniband && *to_infiniband;
}

// Without CAP_PERFMON, the verifier of Linux 6.1 refuses reads of the frame in place, and that of
// later ones an object that was not initialised.
#define READ(frame, offset, object) \
  (bpf_xdp_load_bytes(frame, offset, &(object), sizeof(object)) == 0)

// A default route covers addresses that are never routed, so these two leave those out.
static __always_inline int wants_ipv4(struct xdp_md* frame) {
  struct ipv4_key key = {32, 0};
  if (!READ(frame, ETH_HLEN + offsetof(struct iphdr, daddr), key.address)) return 0;
  const __u32 to = bpf_ntohl(key.address);
  if (to >> 24 == 0 || to >> 24 == 127 || to >> 16 == 0xa9fe || to >> 28 == 0xe || to == ~0U) {
    return 0;
  }
  return is_diverted(&ipv4_routes, &key);
}

static __always_inline int wants_ipv6(struct xdp_md* frame) {
  struct ipv6hdr ip = {};
  if (!READ(frame, ETH_HLEN, ip)) return 0;
  const __u16 first = bpf_ntohs(ip.daddr.in6_u.u6_addr16[0]);
  if (first >> 8 == 0xff || first >> 6 == 0xfe80 >> 6) return 0;
  __u8 type = 0;
  if (ip.nexthdr == IPPROTO_ICMPV6 && ip.hop_limit == 255 &&
      READ(frame, ETH_HLEN + sizeof ip, type) && type >= first_nd_type && type <= last_nd_type) {
    return 0;
  }
  const struct ipv6_key key = {128, ip.daddr};
  return is_diverted(&ipv6_routes, &key);
}

static __always_inline int wants(struct xdp_md* frame) {
  const __u32 only = 0;
  const struct divert_settings* set = bpf_map_lookup_elem(&settings, &only);
  struct ethhdr ethernet __attribute__((aligned(8))) = {};
  if (!set || !set->enabled || !READ(frame, 0, ethernet)) return 0;
  for (int i = 0; i < ETH_ALEN; ++i) {
    if (ethernet.h_dest[i] != set->mac[i]) return 0;
  }
  if (ethernet.h_proto == bpf_htons(ETH_P_IP)) return wants_ipv4(frame);
  return ethernet.h_proto == bpf_htons(ETH_P_IPV6) && wants_ipv6(frame);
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
