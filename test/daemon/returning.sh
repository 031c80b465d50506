#!/usr/bin/env bash
# What goes by way of Linux is still held to isolation, the file's rules and the MSS clamp, and its
# TTL falls once.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"

new_namespace && campus=$!
new_namespace && annex=$!

# plug DEVICE PEER SUBNET: the peer has .2 and .66.
plug() {
  ip link add "$1" type veth peer name eth0 netns "$2"
  on "$2" ip -batch - <<END
link set eth0 up
address add $3.2/24 dev eth0
address add $3.66/24 dev eth0
route add default via $3.1
END
}
pings() { on "$campus" ping -n -c 1 -W 1 "$@"; }
crosses() { pings "$@" >/dev/null; }
# is_dropped_as REASON PING ARGUMENT...
is_dropped_as() {
  local before
  before=$(dropped "$1")
  ! crosses "${@:2}" && (($(dropped "$1") > before))
}
goes_by_linux() { says "by way of Linux" ctl explain 198.51.100.2 "$1"; }
annex_sees_mss() {
  on "$campus" timeout 1 bash -c ': <>/dev/tcp/203.0.113.2/9' 2>/dev/null
  says " $1 " on "$annex" nft list set ip watch offered
}

plug wire0 "$campus" 198.51.100
plug wire1 "$annex" 203.0.113
check 'it starts' start 1 384 '
mtu = 1400

[[ethernet]]
name = "uplink1"
device = "wire1"
addresses = ["203.0.113.1/24"]

[[infiniband]]
name = "tenant0"
device = "soft0"
pkey = 0x0002
addresses = ["198.18.0.1/24"]
embedded_hosts = 2

[[rule]]
name = "quarantine"
from = "198.51.100.66"
out = "uplink1"
action = "drop"

[[rule]]
name = "closed"
to = "192.0.2.3"
action = "drop"
'
check 'traffic crosses' eventually crosses 203.0.113.2
check 'not by way of Linux' says 'forwarded by uplink1' ctl explain 198.51.100.2 203.0.113.2
check 'record route lists the gateway' says 203.0.113.1 pings -R 203.0.113.2

nft -f - <<END
table ip site {
  chain before { type nat hook prerouting priority dstnat; ip daddr 192.0.2.99 dnat to 203.0.113.2; }
  chain marks { type filter hook prerouting priority mangle; }
  chain after { type nat hook postrouting priority srcnat; oifname uplink1 masquerade; }
}
END
check 'explain says that NAT takes it by way of Linux' eventually goes_by_linux 203.0.113.2
check 'the TTL falls once' eventually says ttl=63 pings 203.0.113.2
check 'a rule holds behind a masquerade' is_dropped_as rule -I 198.51.100.66 203.0.113.2
check 'DNAT leads to another exit' crosses 192.0.2.99
check 'whose rule holds too' is_dropped_as rule -I 198.51.100.66 192.0.2.99

on "$annex" nft -f - <<END
table ip watch {
  set offered { typeof tcp option maxseg size; flags dynamic; }
  chain in { type filter hook input priority 0; tcp flags syn add @offered { tcp option maxseg size }; }
}
END
on "$campus" ip link set eth0 mtu 1500
check 'the MSS is clamped to the interface that it came in on' eventually annex_sees_mss 1360

ip route add default via 198.18.0.2 table 7
ip rule add fwmark 7 table 7
check 'a host on the fabric answers' eventually crosses 192.0.2.2
nft add rule ip site marks iifname fabric0 meta mark set 7
check 'a mark leads no packet into another partition' \
  eventually is_dropped_as partition_isolation 192.0.2.2
check 'a rule holds where only Linux knows the exit' is_dropped_as rule 192.0.2.3
check 'and lets the rest through' crosses 203.0.113.2

check 'it stops' stop
finish
