# shellcheck shell=bash
# config/proxy-arp.toml on two gateways: proxy ARP and ND, DHCP relay and multicast routing.
#
#   a .2, b .3 -- InfiniBand -- gw .11, gw2 .12 -- switch -- e .4      all in 192.0.2.0/24

# start_example GATEWAY HCA HOST_NUMBER
start_example() {
  switch_port "wire$2"
  gateway_namespace "$1" "wire$2"
  example proxy-arp "$1" -e "s/0000:5e:00.0/vib$2/; s/0000:3b:00.0/wire$2/; s|\([.:]\)1/|\1$3/|g"
  LCORES=0 run_daemon "$1" fabric0 && wait_for 20 grep -q 'fabric0: up' "$LAB_OUT/$1.log"
}

# places GATEWAY ADDRESS INTERFACE: where it believes a host to be.
places() {
  dpdk-ipoib-ctl --socket "/run/$1.sock" --json services | tee /dev/stderr |
    jq -e --arg a "$2" --arg i "$3" 'any(.proxied_hosts[]; .address == $a and .interface == $i)' >/dev/null
}

# listen HOST DEVICE GROUP PORT: what arrives goes to /run/heard.PORT.
listen() {
  local address="UDP4-RECV:$4,ip-add-membership=$3:$2"
  [[ $3 == *:* ]] && address="UDP6-RECV:$4,ipv6-join-group=[$3]:$2"
  ip netns exec "$1" socat -u "$address" - >"/run/heard.$4" &
  listener=$!
}

# tell HOST DEVICE GROUP PORT TEXT [TTL]
tell() {
  local address="UDP4-SENDTO:$3:$4,ip-multicast-ttl=${6:-4}"
  # Level 41, option 18: IPV6_MULTICAST_HOPS.
  [[ $3 == *:* ]] && address="UDP6-SENDTO:[$3]:$4,setsockopt-int=41:18:${6:-4}"
  on "$1" socat -u - "$address,so-bindtodevice=$2" <<<"$5"
}
heard() { [[ $(grep -c "$2" "/run/heard.$1") == "$3" ]] || { cat "/run/heard.$1" && false; }; }
carries() { tell "$@" hello && sleep 0.2 && grep -q hello "/run/heard.$4"; }

# dhcp TYPE CIADDR FLAGS [OPTIONS]: host c broadcasts a request as RFC 4390 words it, and prints the
# answer. All in hexadecimal.
dhcp() {
  local identifier=3d11ff00000001000300200002c90300a00050
  printf '01200000123456780000%s%s%0440d638253633501%s%s%sff%080d' "$3" "$2" 0 "$1" $identifier "${4:-}" 0 |
    tr a-f A-F | basenc --decode --base16 >/run/request
  on c socat -t 2 - UDP4-DATAGRAM:255.255.255.255:67,bind=:68,broadcast,so-bindtodevice=ib0 </run/request |
    basenc --base16 --wrap 0
}

# start_networkd HOST DEVICE: as a DHCP client. Debian 12's dhcpcd sends nothing on IPoIB.
start_networkd() {
  mkdir -p /run/networkd/network /run/systemd
  printf '%s\n' '[Match]' "Name=$2" '[Network]' DHCP=ipv4 IPv6AcceptRA=no '[DHCPv4]' Hostname=networkd IAID=2 \
    DUIDType=vendor DUIDRawData=00:00:ab:11:01:02:03:04:05:06:07:08 >/run/networkd/network/client.network
  # With /sys read-only it does not wait for udev.
  SYSTEMD_LOG_TARGET=console ip netns exec "$1" sh -c 'mount --bind /run/networkd /run/systemd &&
    mount -o remount,bind,ro /sys && exec /lib/systemd/systemd-networkd' &>"$LAB_OUT/networkd.log" &
  networkd=$!
}

streams=('e eth0 239.1.1.1 5001' 'e eth0 ff05::1:1 5002' 'a ib0 239.1.1.2 5003' 'a ib0 ff05::1:2 5004')

fabric_up hcas=6
require 'the subnet comes up' sm_start 0
require 'a Linux host comes up' ib_host a 2 datagram 192.0.2.2/24 2001:db8:1::2/64
require 'and another' ib_host b 3 datagram 192.0.2.3/24 2001:db8:1::3/64
eth_host e wire0 192.0.2.4/24 2001:db8:1::4/64
ip netns exec e dnsmasq --keep-in-foreground --conf-file=/dev/null --port=0 --no-ping --log-dhcp \
  --dhcp-range=192.0.2.100,192.0.2.109 --dhcp-host=networkd,192.0.2.120 \
  --dhcp-leasefile=/run/leases --pid-file= --user=root \
  --log-facility="$LAB_OUT/dnsmasq.log" &
listen b ib0 239.1.1.1 5001
first_listener=$listener
listen e eth0 239.1.1.2 5003
listen e eth0 ff05::1:2 5004
# This makes the sender's group before any gateway runs, so no trap will tell of it.
tell a ib0 239.1.1.2 5003 early
require 'the gateway starts' start_example gw 1 11
check 'it finds a group that is older than itself' wait_for 10 json_is \
  'any(.[]; .mgid == "ff12:401b:ffff::f01:102" and .role == "router" and .state == "joined")' groups

check 'IPv4, InfiniBand to Ethernet' wait_for 10 reaches a 192.0.2.4
check 'IPv4, Ethernet to a host that has not spoken' reaches e 192.0.2.3
WAIT=5 check 'IPv6, InfiniBand to Ethernet' reaches a 2001:db8:1::4
check 'IPv6, Ethernet to a host that has not spoken' reaches e 2001:db8:1::3
ip -n e address add 192.0.2.5/24 dev eth0
ip -n e address add 2001:db8:1::5/64 dev eth0 preferred_lft 0
ip -n b address add 192.0.2.6/24 dev ib0
for address in 192.0.2.5 192.0.2.6 2001:db8:1::5 2001:db8:1::2; do
  check "the gateway's own host reaches $address" reaches gw $address
done
check 'nobody answers for an absent host' not on e arping -c 2 -w 2 -I eth0 192.0.2.99
check 'a duplicate IPv4 address is detected across it' says 'reply from' on e arping -D -c 2 -I eth0 192.0.2.3
on e sysctl -qw net.ipv6.conf.eth0.accept_dad=1
ip -n e address add 2001:db8:1::3/64 dev eth0
check 'and a duplicate IPv6 address' wait_for 4 says dadfailed ip -n e address
ip -n e address delete 2001:db8:1::3/64 dev eth0

ip -n e address delete 192.0.2.5/24 dev eth0
ip -n b address add 192.0.2.5/24 dev ib0
within 'a host that moves to InfiniBand in silence is found' 10000 reaches e 192.0.2.5
check 'and listed there' places gw 192.0.2.5 fabric0

require 'a host with no address comes up' ib_host c 4 datagram
start_networkd c ib0
check 'systemd-networkd leases it one through the relay' wait_for 40 says 192.0.2.120/24 ip -n c address ||
  tail -n 20 "$LAB_OUT/networkd.log"
check 'which it can use' reaches c 192.0.2.4
kill "$networkd" && wait "$networkd"
ip -n c -4 address flush dev ib0
check 'dnsmasq offers it an address through the relay' says '^022000.*c0000269.*350102' dhcp 01 00000000 8000 3204c0000269
check 'and grants it' says 350105 dhcp 03 00000000 8000 3204c00002693604c0000204
check 'to its client identifier' grep '192.0.2.105 .* ff:00:00:00:01:00:03:00:20:00:02:c9:03:00:a0:00:50' /run/leases
ip -n c address add 192.0.2.105/24 dev ib0
check 'it rebinds, and is answered at its address' says 350105 dhcp 03 c0000269 0000
check 'and can use it' reaches c 192.0.2.4

listen b ib0 ff05::1:1 5002
for stream in "${streams[@]}"; do
  # shellcheck disable=SC2086
  check "multicast crosses from ${stream% *}" wait_for 10 carries $stream
done

require 'a second gateway starts' start_example gw2 5 12
sleep 2
for stream in "${streams[@]}"; do
  # shellcheck disable=SC2086
  tell $stream once && tell $stream local 1
done
for host in a b e; do ip -n $host neighbour flush all; done
check 'with two, IPv4 crosses' reaches a 192.0.2.4
WAIT=5 check 'with two, IPv6 crosses' reaches e 2001:db8:1::2
check 'hosts on one link find each other' reaches a 192.0.2.3
check 'and only the host itself answers' says 'Received 1 response' on a arping -b -c 1 -w 2 -I ib0 192.0.2.6
check 'neither answers for an absent host' not on e arping -c 3 -w 3 -I eth0 192.0.2.98
for gateway in gw gw2; do
  check "$gateway has the Ethernet host on Ethernet" places $gateway 192.0.2.4 uplink0
  check "$gateway has no InfiniBand host there" not places $gateway 192.0.2.3 uplink0
done
for port in 5001 5002 5003 5004; do
  check "multicast to port $port arrives once" heard $port once 1
  check 'and not with a TTL of 1' heard $port local 0
done
kill "$first_listener"
check 'a listener that leaves is forgotten' wait_for 10 json_is 'all(.multicast_listeners[]; .group != "239.1.1.1")' services

ctl services
ctl drops
check 'the first gateway stops cleanly' gateway_stop
for host in a b e; do ip -n $host neighbour flush all; done
check 'once hosts ask again, the second carries IPv4' reaches a 192.0.2.4
WAIT=5 check 'and IPv6' reaches b 2001:db8:1::4
