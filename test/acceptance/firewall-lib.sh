# shellcheck shell=bash
# For the scenarios in which Linux's firewall guards the cluster.

# serve HOST PORT: tells each client its address.
serve() {
  says ":$2 " on "$1" ss -ltn &>/dev/null && return # by an earlier scenario of the group
  # shellcheck disable=SC2016 # socat's shell expands it
  ip netns exec "$1" socat "TCP6-LISTEN:$2,fork,reuseaddr,ipv6only=0" SYSTEM:'echo peer=$SOCAT_PEERADDR' &>/dev/null &
  wait_for 20 says ":$2 " on "$1" ss -ltn
}

# ask HOST ADDRESS PORT
ask() { on "$1" timeout 8 socat -u -T 3 "TCP:$2:$3,connect-timeout=3" -; }

# count_forwarded: from now on, forwarded_bytes gives what Linux has forwarded in gw.
count_forwarded() {
  on gw nft -f - <<'END'
table inet lab
delete table inet lab
table inet lab {
  counter forwarded {}
  chain forward { type filter hook forward priority 1000; counter name forwarded; }
}
END
}
forwarded_bytes() { on gw nft -j list counter inet lab forwarded | jq '.nftables[1].counter.bytes'; }

# check_head_node MEGABYTES: nodes get out by masquerade, and only replies and port 2222 come in.
check_head_node() {
  serve e 80 && serve a 22 && serve b 22
  check 'a node gets out by IPv4, as the gateway' wait_for 20 says c633:6401 ask a 198.51.100.2 80
  check 'and by IPv6' says peer ask a '[2001:db8:2::2]' 80
  check 'the campus cannot reach a node by IPv4' not ask e 192.0.2.2 22
  check 'nor by IPv6' not ask e '[2001:db8:1::2]' 22
  ip -n e route delete default
  check 'a ping gets out, and back with no route to the cluster' reaches a 198.51.100.2
  check 'the forwarded port leads to the login node' says peer ask e 198.51.100.1 2222
  ip -n a route flush cache
  check 'a large packet is told the MTU' says 'mtu ?= ?1500' reaches a -M 'do' -s 1900 198.51.100.2
  check 'a fragmented one crosses' reaches b -M dont -s 3000 198.51.100.2

  count_forwarded
  check 'bulk TCP, outward' stream a e 198.51.100.2 -n "$1M"
  check 'bulk TCP, inward' stream a e 198.51.100.2 -n "$1M" -R
  if is_product; then
    at_most 'share of it that went through Linux' 5 $(($(forwarded_bytes) * 100 / (2 * $1 << 20))) %
  fi
  ip -n e route add default via 198.51.100.1
}
