# shellcheck shell=bash
# The tenants of config/: VRFs, VLANs on an LACP bond with Linux, two InfiniBand ports, and reload.
printf '%s\n' 'Default=0x7fff, ipoib : ALL=full;' 'Red=0x0010, ipoib : ALL=full;' \
  'Blue=0x0020, ipoib : ALL=full;' 'Green=0x0030, ipoib : ALL=full;' >/run/partitions.conf
modprobe -a bonding 8021q vrf
fabric_up hcas=6
require 'the subnet comes up' sm_start 0 -P /run/partitions.conf

ip netns add lan
ip -n lan link add trunk type bond mode 802.3ad lacp_rate fast miimon 100 xmit_hash_policy layer3+4
for n in 1 2; do
  ip link add wire$n type veth peer name port$n netns lan
  on lan ethtool -K port$n tx off >/dev/null
  ip -n lan link set port$n master trunk
done
ip -n lan link set trunk up
ip link set ib2 up

# tenant NAME NUMBER: hosts NAME-ib and NAME-eth, with the same addresses as every other tenant's.
tenant() {
  ip netns add "$1-ib" && ip netns add "$1-eth"
  ip link add link ib2 name "$1" type ipoib pkey "0x80$2" && ip link set "$1" netns "$1-ib"
  ip -n lan link add link trunk name "$1" type vlan id "$2" && ip -n lan link set "$1" netns "$1-eth"
  for side in ib:192.0.2 eth:198.51.100; do
    printf '%s\n' "link set lo up" "link set $1 up" "address add ${side#*:}.2/24 dev $1" \
      "route add default via ${side#*:}.1" | ip -n "$1-${side%:*}" -batch -
  done
}
tenant red 10
tenant blue 20
tenant green 30
ip -n blue-eth address add 198.51.100.77/24 dev blue

gateway_namespace gw wire1 wire2
example tenants gw -e s/0000:5e:00.0/vib1/ -e s/0000:5e:00.1/vib5/ -e s/0000:3b:00.0/wire1/ -e s/0000:3b:00.1/wire2/
require 'the gateway starts' run_daemon gw blue-eth
require 'red crosses it' wait_for 40 reaches red-ib 198.51.100.2
check 'so does blue, with the same addresses' wait_for 10 reaches blue-ib 198.51.100.77
check 'Linux has both members in its bond' wait_for 10 says 'Number of ports: 2' on lan cat /proc/net/bonding/trunk
check 'TCP in several flows' stream red-ib red-eth 198.51.100.2 -P 4
check 'the host is in each VRF' on gw ping -c 1 -W 3 -I blue 198.51.100.77

echoes() { on "$1" nstat -asz IcmpInEchos | awk '/Icmp/ { print $2 }'; }
before=$(echoes blue-eth)
WAIT=1 reaches red-ib 198.51.100.77 >/dev/null
on gw sysctl -qw net.ipv4.ip_forward=1
ip -n gw route add vrf red 198.51.100.77 dev blue-eth
wait_for 5 json_is 'any(.[]; .vrf == "red" and .to == "198.51.100.77/32")' routes
check 'a route leaked in Linux is refused' says 'filtered|prohibited' reaches red-ib 198.51.100.77
check 'nothing of red reached blue' test "$(echoes blue-eth)" = "$before"

# In a VRF, `iif` names the VRF, and a rule must come before the l3mdev rule's 1000.
ip -n gw rule add pref 900 iif blue to 198.51.100.2 prohibit
check 'an ip rule applies in its VRF' wait_for 5 says 'filtered|prohibited' reaches blue-ib 198.51.100.2
check 'and in no other' reaches red-ib 198.51.100.2
ip -n gw route add 198.51.100.2 dev blue-eth mtu 1000 table 7
ip -n gw rule add pref 800 iif blue from 192.0.2.2 lookup 7
check 'so does its table' wait_for 5 says 'mtu ?= ?1000' reaches blue-ib -M 'do' -s 1200 198.51.100.2
check "the gateway's address in the VRF still answers" reaches blue-ib 198.51.100.1
printf 'rule delete pref %s\n' 800 900 | ip -n gw -batch -

pings_start red-ib 198.51.100.2
cp /run/gw.toml /run/good.toml
echo 'pkey = oops' >>/run/gw.toml
check 'a bad file is refused with its line' says 'gw.toml:[0-9]+:' ctl reload
{ cat /run/good.toml && printf '[[ethernet]]\nname = "more"\ndevice = "absent0"\n'; } >/run/gw.toml
check 'so is a missing device' says absent0 ctl reload
sed -e s/blue/green/ -e s/0x0020/0x0030/ -e 's/vlan = 20/vlan = 30/' /run/good.toml >/run/gw.toml
kill -HUP "$(</run/gw.pid)"
check 'SIGHUP adds a tenant' wait_for 30 reaches green-ib 198.51.100.2
check 'and removes another, VRF and all' wait_for 10 not says blue ip -n gw link
pings_end 'pings that red lost over the reloads' 0

ip -n gw link delete red
check 'a deleted VRF comes back' wait_for 10 on gw ping -c 1 -W 1 -I red 198.51.100.2
check 'with its traffic' wait_for 10 reaches red-ib 198.51.100.2
check 'and nothing of it in the default VRF' not says '192.0.2|198.51.100' ip -n gw route

for port in port1 port2; do
  ip -n lan link set $port down
  within "traffic goes on without $port" 3000 reaches red-ib 198.51.100.2
  ip -n lan link set $port up
  wait_for 15 says 'Number of ports: 2' on lan cat /proc/net/bonding/trunk
  sleep 3
done

fault 1 link down
within 'the backup InfiniBand port takes over' 2000 reaches red-ib 198.51.100.2
check 'for every tenant' wait_for 3 reaches green-eth 192.0.2.2
fault 1 link up
wait_for 30 port_active 1
check 'it stays there' json_is '.interfaces[] | select(.name == "red-ib") | .device == "vib5/1"' status
fault 5 link down
within 'until that one fails' 2000 reaches red-ib 198.51.100.2
