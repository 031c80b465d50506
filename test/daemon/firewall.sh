#!/usr/bin/env bash
# The host's ruleset holds for flows on leases, between real stacks and with two workers.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"

if ! grep -q 4294967295 /proc/self/uid_map; then
  echo 'leases need root, since a user namespace may not stamp packets'
  skipped=1
  finish
fi

new_namespace && node=$!
new_namespace && campus=$!
new_namespace && tenant=$!
talk=test/daemon/talk.py

# plug PID DEVICE IPV4_NETWORK IPV6_NETWORK
plug() {
  ip link add "$2" type veth peer name eth0 netns "$1"
  on "$1" ip -batch - <<END
link set eth0 up
address add $3.2/24 dev eth0
address add $4::2/64 dev eth0 nodad
route add default via $3.1
route add default via $4::1
END
}

counted() { nft -j list counter inet site "$1" | jq ".nftables[1].counter.$2"; }
# bulk PID ADDRESS PORT ENDING: 8 MB each way, of which Linux sees under a quarter.
bulk() {
  local before
  before=$(counted passed bytes)
  on "$1" "$talk" echo "$2" "$3" 8 "$4" && (($(counted passed bytes) - before < 4 << 20))
}
is_tracked() { conntrack -L -f "$1" -p tcp --state "$2" 2>/dev/null | grep -q .; }
has_stream() { shows flows "any(.flows[]; .source_port == 4000 and $1)"; }
replies() { wc -l <"$work/stream"; }
flows_on() {
  local before
  before=$(replies)
  sleep 0.2
  (($(replies) > before))
}
has_stopped() { ! flows_on; }
is_seen_as() { [[ $(tail -n 1 "$work/stream") == *" $1" ]]; }
has_leases() { shows flows "[.flows[] | select(.state == \"leased\" and ($2))] | length == $1"; }
# forge PORT:MEBIBYTES:ENDING...: both directions of each connection are leased before it skips ahead.
forge() {
  rm -f "$work/go"
  test/daemon/segments.py "$node" "$campus" "$work/go" "$@" &
  local forger=$! first=${1%%:*} status=0
  eventually has_leases $((2 * $#)) "[.source_port, .to_destination_port] | any(. >= $first and . < $first + $#)" || status=1
  touch "$work/go"
  wait "$forger" && ((status == 0))
}
# entry PORT CONDITION: for awk, in which $3 is its timeout and $4 its state.
entry() { conntrack -L -p tcp --sport "$1" 2>/dev/null | awk "$2" | grep -q .; }
has_state() { entry "$1" "\$4 == \"$2\""; }
lasts_for_days() { entry "$1" "\$3 > 86400"; }
# With the control core stopped, a set element must still end the stream, and not only for a moment.
bar_and_await_silence() {
  local before
  nft add element inet site barred '{ 203.0.113.2 }'
  for _ in {1..20}; do
    before=$(replies)
    sleep 1
    (($(replies) == before)) && return
  done
  return 1
}
ends_while_stalled() (
  # Or the want of ARP would end it.
  on "$node" ip neigh change 203.0.113.1 dev eth0 nud permanent || return
  on "$campus" ip neigh change 198.51.100.1 dev eth0 nud permanent || return
  export work
  export -f replies bar_and_await_silence
  test/daemon/stall.py "$daemon" bash -c bar_and_await_silence
)
# Two tenants send other data at once, from the same address and port.
both_tenants() {
  on "$tenant" "$talk" echo 198.51.100.2 80 4 fin 6000 &
  on "$node" "$talk" echo 198.51.100.2 80 4 fin 6000 && wait $!
}

plug "$campus" wire0 198.51.100 2001:db8:2
plug "$node" wire1 203.0.113 2001:db8:1
plug "$tenant" wire2 100.64.0 2001:db8:3
# Their stacks must not reset the forged connections.
for end in "$node" "$campus"; do
  on "$end" nft 'add table ip quiet; add chain ip quiet out { type filter hook output priority 0; };
    add rule ip quiet out tcp window 0 tcp sport 81 drop; add rule ip quiet out tcp window 0 tcp dport 81 drop'
done
sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
nft -f - <<'END'
table inet site {
  counter passed {}
  counter invalid {}
  set barred { type ipv4_addr; }
  chain extra {}
  chain forward {
    type filter hook forward priority filter; policy drop;
    ip saddr @barred drop
    jump extra
    ct state invalid counter name invalid drop
    ct state established,related counter name passed accept
    iifname { "inside0", "inside1" } accept
    ct status dnat accept
  }
  chain inward {
    type nat hook prerouting priority dstnat;
    iifname "uplink0" tcp dport 2222 dnat ip to 203.0.113.2:80
  }
  chain outward {
    type nat hook postrouting priority srcnat;
    oifname "uplink0" masquerade
  }
}
END
nsenter --target "$campus" --net "$talk" serve >"$work/campus" &
nsenter --target "$node" --net "$talk" serve >/dev/null &
check 'it starts' start 2 256 '
[[ethernet]]
name = "inside0"
device = "wire1"
addresses = ["203.0.113.1/24", "2001:db8:1::1/64"]

[[ethernet]]
name = "inside1"
device = "wire2"
addresses = ["100.64.0.1/24"]'
ip address add 2001:db8:2::1/64 dev uplink0 nodad
ip address add 198.51.100.9/24 dev uplink0
check 'a node gets out' eventually on "$node" "$talk" echo 198.51.100.2 80 0 fin
check 'by IPv6 too' eventually on "$node" "$talk" echo 2001:db8:2::2 80 0 fin
check 'and the other is listening' eventually on "$campus" "$talk" echo 198.51.100.1 2222 0 fin
conntrack -F 2>/dev/null

check 'masqueraded TCP goes by leases' bulk "$node" 198.51.100.2 80 fin
check 'and conntrack sees its last ACK' eventually is_tracked ipv4 TIME_WAIT
check 'so with IPv6' bulk "$node" 2001:db8:2::2 80 fin
check 'and its last ACK' eventually is_tracked ipv6 TIME_WAIT
check 'and with a forwarded port' bulk "$campus" 198.51.100.1 2222 fin
check 'one is ended by an RST' bulk "$node" 198.51.100.2 80 rst
check 'which arrives' eventually grep -q reset "$work/campus"
check 'and closes the entry' eventually is_tracked ipv4 CLOSE
check 'connections end after up to 5 GiB on a lease' \
  forge 5000:1024:fin 5001:2560:fin 5002:3584:fin 5003:5120:fin 5004:1024:rst 5005:2560:rst 5006:3584:rst 5007:5120:rst
for port in 5004 5005 5006 5007; do check "the RST of $port is tracked" has_state "$port" CLOSE; done
for port in 5000 5001 5002 5003; do check "so are the FINs of $port" has_state "$port" TIME_WAIT; done
check 'none was invalid' test "$(counted invalid packets)" = 0

nsenter --target "$node" --net "$talk" stream 198.51.100.2 >"$work/stream" &
check 'UDP gets a lease' eventually has_stream '.state == "leased" and .to_source == "198.51.100.1"'
check 'so do its replies' eventually shows flows 'any(.flows[]; .to_destination_port == 4000)'
check 'in order' sort --check --numeric-sort --unique "$work/stream"
check 'flows takes a prefix' says 'no flows' ctl flows 192.0.2.0/24
check 'and an interface' says 4000 ctl flows 203.0.113.2 --interface uplink0
check 'explain shows the lease' eventually says '198.51.100.1:4000 >' \
  ctl explain 203.0.113.2 198.51.100.2 --protocol udp --source-port 4000 --port 7
check 'so does trace' eventually says 'it leaves as' ctl trace --count 8

nft add element inet site barred '{ 203.0.113.2 }'
check 'a set element stops it' eventually has_stopped
nft flush set inet site barred
check 'until it is gone' eventually has_stream '.state == "leased"'
check 'it stops though the control core is stalled' ends_while_stalled
nft flush set inet site barred
check 'and goes on afterwards' eventually has_stream '.state == "leased"'
ip route add blackhole 198.51.100.2
check 'so does a route' eventually has_stopped
ip route delete blackhole 198.51.100.2
check 'until that is gone' eventually has_stream '.state == "leased"'

nft insert rule inet site outward oifname uplink0 snat ip to 198.51.100.9
conntrack -D -p udp >/dev/null 2>&1
check 'a deleted entry is translated anew' eventually is_seen_as 198.51.100.9

nft list ruleset >"$work/saved"
check 'a saved ruleset loads' nft -f <(echo flush ruleset; cat "$work/saved")
check 'and new flows earn leases' forge 5010:0:idle

check 'the daemon restarts' says restarted ctl restart
check 'an idle entry gets its whole timeout' eventually lasts_for_days 5010
check 'and the flow has a lease again' eventually has_stream '.to_source == "198.51.100.9"'

# Resolved first, since a packet that waits for ARP may be overtaken.
check 'the tenant answers' reaches 100.64.0.2
# The tenant has the node's address, in a zone of its own. Its replies are routed by their mark.
on "$tenant" ip address add 203.0.113.2/32 dev eth0
on "$tenant" ip route change default via 100.64.0.1 src 203.0.113.2
sysctl -qw net.ipv4.conf.{all,inside1}.rp_filter=0
ip route add 203.0.113.2 via 100.64.0.2 table 7
ip rule add fwmark 7 table 7
nft -f - <<'END'
table ip tenants {
  chain zones {
    type filter hook prerouting priority raw;
    iifname "inside1" ct original zone set 7
  }
  chain marks {
    type filter hook prerouting priority mangle;
    ct original zone 7 meta mark set 7
  }
}
END
nsenter --target "$tenant" --net "$talk" stream 198.51.100.2 >"$work/tenant" &
twin=$!
check 'tenants with one address have leases of their own' eventually has_leases 4 '.source_port == 4000 or .to_destination_port == 4000'
check 'and each gets only its own replies' sort --check --numeric-sort --unique "$work/tenant"
check 'their TCP is kept apart' both_tenants
check 'and closes in its zone' eventually entry 6000 '/TIME_WAIT.*zone-orig=7/'
kill "$twin"
ip rule delete fwmark 7

nft add rule inet site extra udp dport 7 limit rate over 100000/second drop
check 'a limit keeps it with Linux, and is named' eventually has_stream '(.reason // "" | test("extra"))'
check 'where it flows on' eventually flows_on
nft flush ruleset
check 'with no ruleset there are no leases' eventually shows flows '.flows == [] and .with_linux == []'
check 'which flows says in one line' test "$(ctl flows)" = 'no flows'
check 'the saved ruleset loads into an empty one' nft -f "$work/saved"
check 'and gives leases again' forge 5011:0:idle
check 'it stops' stop
check 'and leaves an idle entry its whole timeout' lasts_for_days 5011
finish
