# shellcheck shell=bash
# The fabric changes under a running gateway in the ways that recovery.sh does not try.

# partitions [LINE]: what OpenSM knows besides the default partition.
partitions() {
  printf 'Default=0x7fff, ipoib : ALL=full;\n%s\n' "${1:-}" >/run/partitions.conf
  [[ ! -e /run/opensm0/pid ]] || sm_stop 0 HUP
}
storage_is() { json_is ".interfaces[] | select(.name == \"storage\") | $1" status; }
pkey_index() { grep -lE '0x[08]002' /sys/class/infiniband/vib1/ports/1/pkeys/* | xargs basename; }
lid_of() { echo $(($(<"/sys/class/infiniband/vib$1/ports/1/lid"))); }
lid_is() { [[ $(lid_of "$1") == "$2" ]]; }
group_count() { saquery -C vib4 -g | grep -c MGID; }

partitions
export CONFIG=$'[[infiniband]]\nname = "storage"\ndevice = "vib1"\npkey = 0x8002\naddresses = ["203.0.113.1/24"]'
site_up -P /run/partitions.conf
pings_start a 198.51.100.2

check 'a missing partition is named' storage_is '.problem | test("P_Key 0x0002 is not in the table")'
partitions 'Storage=0x0002 : ALL=full;'
check 'so is a missing broadcast group' wait_for 20 storage_is '.problem | test("broadcast group.*ipoib")'
before=$(traffic 1 sa_requests)
sleep 5
at_most 'requests in 5 s of refusals, upkeep included' 30 $(($(traffic 1 sa_requests) - before)) MADs
check 'the refusal is logged once' logged 1 'cannot join the broadcast group'
check 'no broadcast group was invented' not says ff12:401b:8002 saquery -C vib4 -g

partitions 'Storage=0x0002, ipoib, mtu=5 : ALL=full;'
ip -n b link add link ib0 name storage type ipoib pkey 0x8002
ip -n b address add 203.0.113.3/24 dev storage
ip -n b link set storage up
check 'the partition works once it is there, at its own MTU' wait_for 20 reaches b -M 'do' -s 4064 203.0.113.1
check 'Ethernet reaches it' wait_for 5 reaches e 203.0.113.3
check 'the other partition does not' says 'filtered|prohibited' reaches a 203.0.113.3

partitions "Storage=0x0002, ipoib, mtu=5 : ALL=full, $(port_guid 1)=limited;"
wait_for 20 grep -q 0x0002 "/sys/class/infiniband/vib1/ports/1/pkeys/$(pkey_index)"
within 'it works as a limited member' 4000 cold b 203.0.113.1
partitions "Storage=0x0002, ipoib, mtu=5 : $(port_guid 3)=full;"
check 'it goes down when the port leaves the partition' wait_for 20 storage_is '.state == "down"'
partitions 'Storage=0x0002, ipoib, mtu=5 : ALL=full;'
wait_for 20 grep -q 0x8002 /sys/class/infiniband/vib1/ports/1/pkeys/*
within 'and up when it returns' 4000 cold b 203.0.113.1

capture /run/scan.pcap
groups_before=$(group_count)
scan() { for n in {100..139}; do echo "$1$n"; done | on e xargs -n 1 -P 8 ping -c 1 -W 0.1 &>/dev/null; }
scan 192.0.2.
scan 2001:db8:1::
sleep 1
capture
check 'the IPv4 scan was asked about' test "$(frames /run/scan.pcap 'arp.dst.proto_ipv4 >= 192.0.2.100')" -ge 40
check 'scans cost no path query' test "$(frames /run/scan.pcap infiniband.pathrecord.dgid)" = 0
check 'the IPv6 scan created no group' test "$(group_count)" -le "$groups_before"
pings_end 'pings lost on the default partition meanwhile' 0

on b iperf3 -s -1 -D -p 5300
wait_for 10 says :5300 on b ss -ltn
ip netns exec e iperf3 -c 192.0.2.3 -p 5300 -u -b 0 -l 64 -t 60 &>/dev/null &
flood=$!
sleep 1
check 'ARP works through a flood' wait_for 15 cold a 192.0.2.1
check 'which was still going' kill $flood

ip -n a address add 192.0.2.50/24 dev ib0
require 'a floating address is reached' wait_for 10 reaches e 192.0.2.50
ip -n a address delete 192.0.2.50/24 dev ib0
ip -n b address add 192.0.2.50/24 dev ib0
on b arping -U -c 1 -I ib0 192.0.2.50 &>/dev/null
check 'the first packet after its announcement follows it' reaches e 192.0.2.50

# renumber HCA LID: OpenSM restarts and hands out that LID.
renumber() {
  sm_stop 0
  sed -i "s/^$(port_guid "$1") .*/$(port_guid "$1") $(printf '0x%04x 0x%04x' "$2" "$2")/" /run/opensm0/guid2lid
  sm_start 0 -P /run/partitions.conf
  wait_for 30 lid_is "$@" && wait_for 30 says "dlid\.*$2\b" saquery -C vib4 -p --src-to-dst "$(lid_of 4):$2"
}
require 'a peer gets a new LID' renumber 2 40
within 'it is reached there' 4000 reaches e 192.0.2.2
require 'the gateway gets a new LID' renumber 1 41
within 'it is reached there' 4000 reaches a 198.51.100.2

require 'a kernel interface comes up on our port' ib_host k 1 datagram 192.0.2.9/24
check 'it reaches us' wait_for 10 reaches k 192.0.2.1
ip -n k route add default via 192.0.2.1
check 'Ethernet reaches it through us' reaches e 192.0.2.9
ip -n k link set ib0 down
sleep 1
within 'broadcasts are heard after it goes down' 9000 cold a 198.51.100.2
within 'and solicitations' 9000 cold a 2001:db8:2::2

# The same interface on the gateway's own host, as Lustre or NFS over RDMA needs it.
# Linux's forwarding is on, and rp_filter is strict, as on Red Hat.
rules=$'\n[[rule]]\nname = "quarantine"\nfrom = ["192.0.2.66", "2001:db8:1::66"]\nout = "uplink0"\naction = "drop"'
CONFIG+=$rules
echo "$rules" >>/run/gw.toml
require 'a rule is loaded' ctl reload
printf 'address add %s dev ib0\n' 192.0.2.66/32 '2001:db8:1::66/128 preferred_lft 0' | ip -n b -batch -
modprobe rdma_ucm
ip -n k link set ib0 netns gw
on gw sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.conf.all.rp_filter=1 \
  net.ipv6.conf.ib0.accept_dad=1
ip -n gw -batch - <<END
link add link ib0 name ib0.8002 type ipoib pkey 0x8002
address add 192.0.2.9/24 dev ib0
address add 2001:db8:1::9/64 dev ib0 nodad
address add 203.0.113.9/24 dev ib0.8002
link set ib0 up
link set ib0.8002 up
END
# By its default route, b would answer from its storage address in the other partition.
is_filtered() { WAIT=1 not reaches e 203.0.113.3 && json_is 'any(.[]; .reason == "rp_filter")' drops; }
check 'strict rp_filter drops an answer that comes by the wrong partition' wait_for 20 is_filtered
ip -n b route add default via 203.0.113.1 table 2
ip -n b rule add from 203.0.113.3 to 198.51.100.0/24 table 2
one_answer() { [[ $(on "$1" arping -b -c 2 -I "$2" "$3" | grep -o '\[.*]' | sort -u | wc -l) == 1 ]]; }
is_quarantined() { cold b -I "${1}66" "${1}1" && WAIT=1 not reaches b -I "${1}66" "${2}2"; }
link_local_is() { [[ $(ip -n gw -br address show ib0 scope link | awk '{ print $3 $4 }') == "$1/64" ]]; }
arp_settings() { on gw sysctl -n net/ipv4/conf/ib0{,.8002}/arp_{ignore,announce} | xargs; }
# rdma_connects CLIENT SERVER ADDRESS: with no source address, as NFS does.
rdma_connects() {
  on "$2" timeout 20 ucmatose -b "$3" -C 0 &
  wait_for 10 says LISTEN on "$2" rdma resource show cm_id
  on "$1" timeout 20 ucmatose -s "$3" -C 0 && wait $!
}
lives_beside_the_kernel() {
  local fabric uplink
  require "$1: nodes reach the kernel's addresses" wait_for 30 eval \
    'reaches a 192.0.2.9 && reaches a 2001:db8:1::9 && reaches b 203.0.113.9'
  check 'only we answer ARP for our address' one_answer a ib0 192.0.2.1
  check 'in the other partition too' one_answer b storage 203.0.113.1
  check 'which Ethernet reaches' reaches e 203.0.113.3
  for fabric in 192.0.2. 2001:db8:1::; do
    [[ $fabric == 192* ]] && uplink=198.51.100. || uplink=2001:db8:2::
    check "traffic crosses to ${uplink}2" cold a ${uplink}2
    check "the host is reached at ${uplink}1" cold a ${uplink}1
    check 'the rule holds' is_quarantined $fabric $uplink
    check "rdma_cm connects to ${fabric}9" rdma_connects a gw ${fabric}9
    check "and from the host to ${fabric}2" rdma_connects gw a ${fabric}2
  done
  at_most 'IPv4 that Linux forwarded' 0 "$(on gw nstat -aszj | jq .kernel.IpForwDatagrams)" packets
  at_most 'and IPv6' 0 "$(on gw nstat -aszj | jq .kernel.Ip6OutForwDatagrams)" packets
  check 'its link-local address is not ours' link_local_is fe80::2:c903:a0:20
}
lives_beside_the_kernel 'with the daemon first'

# Our exit gives ib0 its first link-local address back. Linux would count a node's probes for the
# other one as forwarded.
for host in gw a b; do ip -n $host -6 neighbour flush all; done
check 'SIGTERM ends it with 0' gateway_stop
check 'our exit does not deafen the kernel' on a arping -b -c 1 -w 3 -I ib0 192.0.2.9
check 'its ARP settings are back' test "$(arp_settings)" = '0 0 0 0'
check 'and its link-local address' link_local_is fe80::202:c903:a0:20
check 'no routing rule is left' not says 'proto 73' eval 'ip -n gw -4 rule; ip -n gw -6 rule'
# A node asks for its router all through the start, and the kernel must never answer.
on b sysctl -qw net.ipv4.neigh.ib0.retrans_time_ms=30
ip -n b neighbour flush all
ip netns exec b ping -n -i 0.1 198.51.100.2 &>/dev/null &
asker=$!
require 'it restarts' gateway_start
wait_for 60 says LOWER_UP ip -n gw link show uplink0
within 'peers follow its new QPN' 3000 reaches a 198.51.100.2
kill $asker
on b sysctl -qw net.ipv4.neigh.ib0.retrans_time_ms=1000
lives_beside_the_kernel "with the kernel's interface first"
ip -n gw link delete ib0.8002

# Last, as a kernel interface takes whatever partition has index 0.
partitions "Storage=0x0002, ipoib, mtu=5 : ALL=full; Storage=0x0002, indx0 : $(port_guid 1)=full;"
require 'the two partitions change places in the table' wait_for 20 grep 0x8002 /sys/class/infiniband/vib1/ports/1/pkeys/0
within 'one is followed' 4000 cold b 203.0.113.1
within 'so is the other' 4000 cold a 198.51.100.2

# default_mtu CODE: OpenSM takes a group's MTU only at its start.
default_mtu() {
  echo "Default=0x7fff, ipoib, mtu=$1 : ALL=full;" >/run/partitions.conf
  sm_stop 0 && sm_start 0 -P /run/partitions.conf
}
default_mtu 3
require "the partition's MTU falls below IPv6's" wait_for 40 says 'mtu 1020' ip -n gw link show fabric0
default_mtu 4
require 'and returns' wait_for 40 says 'mtu 2044' ip -n gw link show fabric0
check "with the file's IPv6 address" wait_for 8 json_is '.interfaces[0].addresses | index("2001:db8:1::1/64")' status
check 'and no link-local one but ours' wait_for 8 json_is '[.interfaces[0].addresses[] | select(startswith("fe80"))] | length == 1' status
