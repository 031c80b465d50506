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

plug "$campus" wire0 198.51.100 2001:db8:2
plug "$node" wire1 203.0.113 2001:db8:1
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
    iifname "inside0" accept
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
addresses = ["203.0.113.1/24", "2001:db8:1::1/64"]'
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
ip route add blackhole 198.51.100.2
check 'so does a route' eventually has_stopped
ip route delete blackhole 198.51.100.2
check 'until that is gone' eventually has_stream '.state == "leased"'

nft insert rule inet site outward oifname uplink0 snat ip to 198.51.100.9
conntrack -D -p udp >/dev/null 2>&1
check 'a deleted entry is translated anew' eventually is_seen_as 198.51.100.9

check 'the daemon restarts' says restarted ctl restart
check 'and the flow has a lease again' eventually has_stream '.to_source == "198.51.100.9"'

nft add rule inet site extra udp dport 7 limit rate over 100000/second drop
check 'a limit keeps it with Linux, and is named' eventually has_stream '(.reason // "" | test("extra"))'
check 'where it flows on' eventually flows_on
nft flush ruleset
check 'with no ruleset there are no leases' eventually shows flows '.flows == [] and .with_linux == []'
check 'it stops' stop
finish
