# shellcheck shell=bash
# Stock testpmd on net_ipoib (vib1), against Linux hosts: first answering pings itself, then
# forwarding to virtio-user, which gives the kernel in gw an Ethernet interface on InfiniBand.
fabric_up hcas=4
require 'the subnet comes up' sm_start 0
require 'the Linux hosts come up' hosts_up

# EAL refuses a driver under any folder that all can write to, as a checkout may be.
built=$(dirname "$(command -v dpdk-ipoib)")/../../drivers/net/librte_net_ipoib.so
require 'the driver was built' install -D "$built" /usr/lib/lab/librte_net_ipoib.so
gateway_namespace gw

# testpmd_start NAME PKEY [EAL OPTIONS] -- [OPTIONS]: it takes commands from tell.
testpmd_start() {
  log=$LAB_OUT/$1.log
  mkfifo "/run/$1.commands"
  ip netns exec gw stdbuf -oL dpdk-testpmd -l 0-1 --no-huge --no-pci -m 256 --file-prefix "$1" \
    -d /usr/lib/lab/librte_net_ipoib.so --vdev "net_ipoib0,device=vib1,port=1,pkey=$2" "${@:3}" \
    --interactive --auto-start --total-num-mbufs 8192 <"/run/$1.commands" &>"$log" &
  testpmd=$!
  exec {commands}>"/run/$1.commands"
  wait_for 90 grep -q 'packet forwarding - ports' "$log" || { tail "$log" && false; }
}
tell() { printf '%s\n' "$@" >&"$commands"; }
testpmd_quit() { tell quit && wait "$testpmd"; }
link_events() { (($(grep -c 'link state change event' "$log") >= $1)); }

# So that a stays a stranger to the driver until it pings.
on a sysctl -qw net.ipv6.conf.ib0.router_solicitations=0
require 'testpmd starts in icmpecho mode' testpmd_start echo 0x7fff -- \
  --forward-mode=icmpecho --rxq 2 --txq 2 --max-pkt-len 2062
check 'it answers ping' wait_for 30 reaches b 192.0.2.1
ip -n a neighbour add 192.0.2.1 dev ib0 lladdr "$(ip -n b neighbour show 192.0.2.1 | awk '{ print $5 }')"
check 'and a host that never asked for it by ARP' wait_for 15 reaches a 192.0.2.1
tell 'show port xstats 0'
check 'which it knew only by its LID' wait_for 10 logged 1 'rx_stranger_packets: [1-9]' echo
ip -n a neighbour del 192.0.2.1 dev ib0
check 'and that host once it does ask' cold a 192.0.2.1
check 'at the full MTU, in default mbufs' reaches a -M 'do' -s 2016 192.0.2.1
qpn_at() { ip -n "$1" neighbour show 192.0.2.1 | grep -o 'lladdr ...........'; }
check 'each host has a queue of its own' test "$(qpn_at a)" != "$(qpn_at b)"

sm_stop 0
require 'OpenSM restarts' sm_start 0
within 'it answers after the restart, found by broadcast' 5000 cold b 192.0.2.1
check 'and the other host' wait_for 10 cold a 192.0.2.1

fault 1 link down
check 'testpmd hears that the link is down' wait_for 10 link_events 2
fault 1 link up
wait_for 30 port_active 1
within 'back after a cable is replugged' 3000 cold a 192.0.2.1
fault 1 break-qp all
within 'back after its QPs fail' 3000 reaches a 192.0.2.1

tell stop 'port stop all'
require 'the port stops' wait_for 30 not reaches a -W 0.3 192.0.2.1
tell 'port start all' start
within 'back after the port is stopped and started, with new QPs' 8000 reaches a 192.0.2.1
check 'testpmd quits cleanly' testpmd_quit

require 'testpmd starts with virtio-user' testpmd_start bridge 0xffff \
  --vdev virtio_user0,path=/dev/vhost-net,iface=eth0,queue_size=512 -- --forward-mode=io
ip -n gw link set eth0 up
ip -n gw address add 192.0.2.1/24 dev eth0
ip -n gw address add 2001:db8:1::1/64 dev eth0 nodad
check 'the kernel reaches a host over IPv4' wait_for 30 reaches gw 192.0.2.2
check 'and IPv6' wait_for 30 reaches gw 2001:db8:1::2
check 'a host finds the kernel by ARP' wait_for 10 cold b 192.0.2.1
check 'and by neighbour discovery' wait_for 10 cold b 2001:db8:1::1
check "the host's MAC comes from its GUID" says 'lladdr 02:01:c9:a0:00:30' ip -n gw neighbour show 192.0.2.2
check 'and is the same in IPv6' says 'lladdr 02:01:c9:a0:00:30' ip -n gw neighbour show 2001:db8:1::2
check 'IPv4 TCP passes to the host' stream gw a 192.0.2.2
check 'and back' stream a gw 192.0.2.1
check 'IPv6 TCP passes to the host' stream gw a 2001:db8:1::2
check 'and back' stream a gw 2001:db8:1::1

on gw sysctl -qw net.ipv4.icmp_echo_ignore_broadcasts=0
ip -n gw address add 239.1.2.3/32 dev eth0 autojoin
check 'the kernel hears a group that it joined' wait_for 15 reaches a -I ib0 239.1.2.3
tell 'show port xstats 0'
check 'no ARP or ND message was malformed, either way' wait_for 10 \
  logged 2 'drop_bad_neighbour_message: 0' bridge
check 'testpmd quits cleanly' testpmd_quit
