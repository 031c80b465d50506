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
ip -n k link set ib0 up
wait_for 20 cold a 192.0.2.9

reaches a 198.51.100.2 >/dev/null
check 'SIGTERM ends it with 0' gateway_stop
check 'our exit does not deafen the kernel' on a arping -b -c 1 -w 3 -I ib0 192.0.2.9
require 'it restarts' gateway_start
wait_for 60 says LOWER_UP ip -n gw link show uplink0
within 'peers follow its new QPN' 3000 reaches a 198.51.100.2

# Last, as a kernel interface takes whatever partition has index 0.
partitions "Storage=0x0002, ipoib, mtu=5 : ALL=full; Storage=0x0002, indx0 : $(port_guid 1)=full;"
require 'the two partitions change places in the table' wait_for 20 grep 0x8002 /sys/class/infiniband/vib1/ports/1/pkeys/0
within 'one is followed' 4000 cold b 203.0.113.1
within 'so is the other' 4000 cold a 198.51.100.2
