#!/usr/bin/env bash
# Neighbour entries and ARP sysctls on the host interfaces have Linux's effect.
#
#   uplink0 .1 -- wire0 -- a 198.51.100.2, which alone has 203.0.113.2 and 2001:db8:9::2
#                       -- b 198.51.100.3, which alone has 203.0.113.3 and 2001:db8:9::3
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"

declare -A pid
for name in a b; do
  new_namespace && pid[$name]=$!
done
at() { on "${pid[$1]}" "${@:2}"; }
ip link add wire0 type veth peer name eth0 address 02:00:00:00:00:02 netns "${pid[a]}"
at a ip link add link eth0 name eth0 address 02:00:00:00:00:03 netns "${pid[b]}" type macvlan
for peer in a:2 b:3; do
  n=${peer#*:}
  at "${peer%:*}" sysctl -qw net.ipv4.conf.all.arp_{ignore=1,announce=2} net.ipv6.conf.eth0.accept_dad=0
  at "${peer%:*}" ip -batch - <<END
link set lo up
link set eth0 up
address add 198.51.100.$n/24 dev eth0
address add 2001:db8:2::$n/64 dev eth0
address add 203.0.113.$n/32 dev lo
address add 2001:db8:9::$n/128 dev lo
route add default via 198.51.100.1
END
done

pings() { ping -n -c 1 -W 0.2 "$@" &>/dev/null; }
listed() { [[ $(ip neighbour show "$1") =~ $2 ]]; }
state_is() { shows neighbours "any(.[]; .address == \"$1\" and .state == \"$2\")"; }
known() { shows neighbours "any(.[]; .address == \"$1\")"; }
# Whether the gateway answers a's ARP or ND for that address.
answers() {
  at a ip neighbour flush dev eth0
  at a ip route replace "$1" dev eth0
  at a ping -n -c 1 -W 0.2 "$1" &>/dev/null
  [[ $(at a ip neighbour show "$1") == *lladdr* ]]
}

check 'it starts' start 1 256
ip -batch - <<END
address add 2001:db8:2::1/64 dev uplink0 nodad
route add default via 198.51.100.2
route add default via 2001:db8:2::2
route add default via 198.51.100.3 table 101
route add default via 2001:db8:2::3 table 101
route add 0.0.0.0/0 via inet6 2001:db8:2::3 table 102
route add default dev uplink0 table 103
route add default via 192.0.2.3 table 104
END
for mark in 101 102 103 104; do ip rule add fwmark $mark table $mark; done
ip -6 rule add fwmark 101 table 101
check "the main table's router is used" eventually pings 203.0.113.2
check 'and no other' not pings 203.0.113.3
check "a mark chooses another table's" eventually pings -m 101 203.0.113.3
check 'for IPv6 too' eventually pings -m 101 2001:db8:9::3
check 'and IPv4 goes by an IPv6 router' eventually pings -m 102 203.0.113.3
asks_for() { pings -m "$1" "$2" || known "$3"; }
check "a route without a router is not the main table's" eventually asks_for 103 203.0.113.9 203.0.113.9
check "on InfiniBand too, the router is Linux's" eventually asks_for 104 203.0.113.8 192.0.2.3
ip route add 203.0.113.3 nexthop via 198.51.100.3 nexthop via 198.51.100.98 weight 255
check 'a dead next hop is skipped, though Linux would not' eventually pings 203.0.113.3
ip route delete 203.0.113.3

check 'ip neighbour lists a router by its MAC' eventually listed 198.51.100.3 02:00:00:00:00:03
check 'and an InfiniBand host' eventually listed 192.0.2.2 fabric0
ip neighbour flush dev fabric0
check 'a flush reaches the engine' eventually not known 192.0.2.2
ip neighbour flush nud all dev uplink0
check "routers' entries return after a flush" eventually pings -m 101 203.0.113.3
ip link set uplink0 down
ip link set uplink0 up
ip route add default via 198.51.100.3 table 101
check 'and after the link was down' eventually pings -m 101 203.0.113.3

at a ip address add 198.51.100.77/32 dev lo
ip neighbour replace 198.51.100.77 dev uplink0 lladdr 02:00:00:00:00:02 nud permanent
check 'a permanent entry reaches the engine' eventually state_is 198.51.100.77 permanent
check 'and reaches a host that answers no ARP' eventually pings 198.51.100.77
at a ip address add 198.51.100.78/32 dev lo
ip neighbour replace 198.51.100.78 dev uplink0 lladdr 02:00:00:00:00:02 nud reachable
check "so does one that ages, as a DHCP server's" eventually pings 198.51.100.78
ip neighbour replace 198.51.100.3 dev uplink0 lladdr 02:00:00:00:00:02 nud permanent
check "one for a router wins over ARP" eventually pings -m 101 203.0.113.2

# An entry that the dead daemon made, and whose router has gone meanwhile.
ip route add 203.0.113.64/26 via 198.51.100.9
eventually listed 198.51.100.9 uplink0
kill -KILL "$daemon"
wait "$daemon" 2>/dev/null
ip route delete 203.0.113.64/26
check 'it starts after a crash' start 1 256
check 'what is left over goes' eventually not listed 198.51.100.9 uplink0
check "the administrator's entries stay" eventually state_is 198.51.100.3 permanent
ip neighbour delete 198.51.100.3 dev uplink0
check 'until they are deleted' eventually pings -m 101 203.0.113.3

ip address add 10.255.0.1/32 dev lo
ip address add 10.255.0.2/32 dev lo scope host
check "ARP is answered for the host's other addresses" eventually answers 10.255.0.2
check "but not for another host's" not answers 192.0.2.2
ip address replace 2001:db8:2::1/64 dev uplink0 nodad
ip neighbour add proxy 192.0.2.3 dev uplink0
ip neighbour add proxy 2001:db8:2::55 dev uplink0
sysctl -qw net.ipv4.conf.uplink0.arp_ignore=3 net.ipv6.conf.uplink0.proxy_ndp=1
check 'a proxy entry is answered for' eventually answers 2001:db8:2::55
check 'in IPv4 too' eventually answers 192.0.2.3
check "so is the routers' anycast address" eventually answers 2001:db8:2::
check 'arp_ignore=3 spares an address of host scope' not answers 10.255.0.2
check 'and no other' eventually answers 10.255.0.1

sysctl -qw net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.uplink0.{arp_ignore=0,proxy_arp=1}
check 'proxy_arp answers for another link' eventually answers 192.0.2.2
check 'but not for the same one' not answers 198.51.100.99
check "arp_ignore=1 keeps to the interface's addresses" not answers 10.255.0.1

ip rule add from 10.255.0.1 table 104
sysctl -qw net.ipv4.conf.all.arp_ignore=0 net.ipv4.conf.uplink0.arp_filter=1
check 'arp_filter answers where the reply would leave' eventually answers 10.255.0.2
check 'and nowhere else' not answers 10.255.0.1
check 'it stops' stop
finish
