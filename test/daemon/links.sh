#!/usr/bin/env bash
# The link layer of a host interface: its MTU, MAC and speed, whole frames, stacked devices, DHCP.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"

new_namespace && peer=$!
peer_reaches() { on_peer ping -n -c 1 -W 1 "$@" >/dev/null; }
cold() { on_peer ip neighbour flush all && peer_reaches "$@"; }
has() { says "$2" ip -oneline link show "$1"; }
logged() { grep -q "$1" "$work/log"; }
has_dropped() { (($(dropped "$1") > $2)); }
host_count() { ip -json -stats link show "$1" | jq ".[0].stats64.$2.packets"; }

# send DEVICE HEX, and hear DEVICE HEX: whether a frame that starts so arrives within 2 s.
send='import socket, sys
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind((sys.argv[1], 0))
link.send(bytes.fromhex(sys.argv[2]).ljust(60, b"\0"))'
hear='import socket, sys
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind((sys.argv[1], 3))
link.settimeout(2)
print(flush=True)
while not link.recv(2000).startswith(bytes.fromhex(sys.argv[2])): pass
print("heard")'
# passes up|down HEX
passes() {
  local from=(on_peer python3 -c "$send" eth0) to=(python3 -c "$hear" uplink0)
  [[ $1 == up ]] || from=(python3 -c "$send" uplink0) to=(on_peer python3 -c "$hear" eth0)
  "${to[@]}" "$2" | { read -r && "${from[@]}" "$2" && grep -q heard; }
}

ip link add wire0 address 02:00:00:00:00:11 type veth peer name eth0 netns "$peer"
on_peer ip -batch - <<END
link set eth0 mtu 9000 up
address add 198.51.100.2/24 dev eth0
address add 2001:db8:2::2/64 dev eth0 nodad
route add default via 198.51.100.1
END
check 'it starts' start 1 256 '[[rule]]
name = "quarantine"
in = "uplink0"
out = "fabric0"
to = "192.0.2.3"
action = "drop"' || finish
check 'traffic crosses' eventually peer_reaches 192.0.2.2
check "Ethernet's host interface has the device's speed" eventually says 'Speed: 10000Mb/s' ethtool uplink0
check "and InfiniBand's the port's" eventually says "Speed: $(ctl --json status | jq '.infiniband_ports[0].gbps * 1000')Mb/s" ethtool fabric0

ip link set uplink0 mtu 9000
check 'a larger MTU reaches the host' eventually peer_reaches -M 'do' -s 8972 198.51.100.1
check 'and carries transit' eventually peer_reaches -M 'do' -s 2000 192.0.2.2
ip link set uplink0 mtu 20000
check 'one that is too large is put back' eventually has uplink0 'mtu 9000'
check 'and logged' eventually logged 'uplink0: its MTU is put back from 20000 to 9000'
ip link set fabric0 mtu 9000
check 'on InfiniBand too' eventually has fabric0 'mtu 2044'
fabric_mac=$(ip -json link show fabric0 | jq -r '.[0].address')
ip link set fabric0 address 02:00:00:00:00:98
check 'which has no MAC to change' eventually has fabric0 "$fabric_mac"

ip link set uplink0 address 02:00:00:00:00:99
check 'another MAC is announced' eventually says 02:00:00:00:00:99 on_peer ip neighbour
check 'it carries transit' eventually peer_reaches 192.0.2.2
check 'and reaches the host' eventually peer_reaches 198.51.100.1
check 'a reload' says reloaded ctl reload
check "gives the file's MTU and the device's MAC" has uplink0 'mtu 1500.*02:00:00:00:00:11'
check 'to the device too' eventually has wire0 'mtu 1500'
check 'and to the neighbours' eventually says 02:00:00:00:00:11 on_peer ip neighbour

for way in up down; do
  check "IS-IS passes $way" eventually passes $way 09002b000005020000000022002efefe0383
  check "LLDP passes $way" eventually passes $way 0180c200000e02000000002288cc0207
done

nsenter --target "$peer" --net dnsmasq --conf-file=/dev/null --port=0 --no-ping --pid-file= --no-daemon \
  --dhcp-range=198.51.100.100,198.51.100.110 --dhcp-leasefile="$work/leases" &>/dev/null &
server=$!
eventually says :67 on_peer ss -lun
check 'a DHCP client gets a unicast offer' says 'lease of 198.51.100.1' busybox udhcpc -fqn -t 5 -T 1 -s /bin/true -i uplink0
printf '%s\n' 'interface uplink0' 'start 198.51.100.120' 'end 198.51.100.120' "lease_file $work/served" >"$work/udhcpd"
kill $server && wait $server
busybox udhcpd -f -a 0 "$work/udhcpd" &>/dev/null &
check "a server's raw unicast reaches its client" says 'lease of 198.51.100.120' \
  on_peer busybox udhcpc -fqn -t 5 -T 1 -s /bin/true -i eth0

ip link add vrrp link uplink0 address 00:00:5e:00:01:09 type macvlan
ip address add 198.51.100.254/24 dev vrrp
ip address add 2001:db8:2::254/64 dev vrrp nodad
sysctl -qw net.ipv4.conf.{all,vrrp}.rp_filter=0 net.ipv4.conf.{uplink0,vrrp}.arp_ignore=1
ip link set vrrp up
is_virtual() { cold "$1" && says 00:00:5e:00:01:09 on_peer ip neighbour show "$1"; }
check 'a macvlan answers from its own MAC' eventually is_virtual 198.51.100.254
check 'in IPv6 too' eventually is_virtual 2001:db8:2::254
on_peer ip route replace default via 198.51.100.254
by_linux() {
  local before
  before=$(host_count vrrp rx)
  on_peer ping -n -c 20 -i 0.002 -W 1 192.0.2.2 >/dev/null || return 2
  (($(host_count vrrp rx) - before >= 20))
}
by_engine() { by_linux; (($? == 1)); }
is_refused() {
  local before
  before=$(dropped rule)
  ! on_peer ping -n -c 1 -W 0.2 "${1:-192.0.2.3}" >/dev/null && has_dropped rule "$before"
}
check 'the engine forwards transit for a VRRP MAC' eventually by_engine
check "by the file's rules" is_refused
sysctl -qw net.ipv4.conf.vrrp.forwarding=1
ip rule add iif vrrp lookup main
check 'Linux does, once a rule names the macvlan' eventually by_linux
check "and the file's rules still hold" is_refused
ip rule delete iif vrrp
# Only root may write cookies with nftables.
if [[ $(</proc/self/uid_map) == *4294967295 ]]; then
  nft 'add table ip turn; add chain ip turn in { type nat hook prerouting priority 0; }
    add rule ip turn in ip daddr 198.51.100.254 icmp type echo-request dnat to 192.0.2.3'
  check 'also for what NAT turns into transit' eventually is_refused 198.51.100.254
  nft delete table ip turn
fi

before=$(dropped rule)
on_peer python3 -c "$send" eth0 0200000000110200000000228100000a0800450000140000000040fd8db4c6336402c0000203
check 'so they do in a VLAN that the engine does not know' eventually has_dropped rule "$before"
before=$(dropped unknown_vlan)
on_peer python3 -c "$send" eth0 02000000001102000000002281000000810000000800450000140000000040fd8db4c6336402c0000203
check 'priority tags hide nothing from it' eventually has_dropped unknown_vlan "$before"
ip link delete vrrp
check 'the device is left with no more to receive' eventually not says 00:00:5e bridge fdb show dev wire0

ip link add bridge0 up type bridge
ip link set uplink0 master bridge0
ip address add 198.51.101.1/24 dev bridge0
on_peer ip address add 198.51.101.2/24 dev eth0
check 'a bridge answers' eventually peer_reaches 198.51.101.1
ip link delete bridge0

check 'a drain' says true ctl drain
check 'leaves the carriers on' has fabric0 'LOWER_UP.*DORMANT'
ctl resume >/dev/null
ip route add blackhole 203.0.113.0/24 proto bird
eventually has fabric0 'state UP'
ctl drain >/dev/null
check "beside BIRD it takes InfiniBand's away" not has fabric0 LOWER_UP
check "but not Ethernet's" peer_reaches 198.51.100.1
ctl resume >/dev/null
check 'until it is resumed' eventually has fabric0 'LOWER_UP.*state UP'
check 'it stops' stop
finish
