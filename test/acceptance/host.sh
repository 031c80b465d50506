# shellcheck shell=bash
# The bare command on hugepages makes a host of the first port. Before that, each way not to start.
install "$(command -v dpdk-ipoib)" /run/daemon # where any user can run it
small=(/run/daemon -l 0 --no-huge --no-pci -m 256)
nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups)
printf '[[infiniband]]\nname = "x"\nhost = false\n' >/run/no-host.toml

# refuses PATTERN COMMAND...: it fails, with one line that matches.
refuses() {
  local output
  ! output=$(timeout 60 "${@:2}" 2>&1) && echo "$output" && [[ $(wc -l <<<"$output") == 1 ]] &&
    grep -Eq -- "$1" <<<"$output"
}

check 'no InfiniBand port: it suggests the embedded fabric' refuses 'no InfiniBand port.*soft0' "${small[@]}"
fabric_up hcas=7
chmod 666 /dev/infiniband/uverbs*
check 'no access to umad' refuses 'umad' "${nobody[@]}" "${small[@]}" -- --config /run/no-host.toml
chmod 666 /dev/infiniband/umad*
check 'too low a memlock limit' refuses 'memlock|ulimit -l' \
  prlimit --memlock=65536 "${nobody[@]}" "${small[@]}" -- --config /run/no-host.toml
check 'too little memory' refuses 'too little memory.*-m' "${small[@]}" -m 24
modprobe -a dummy rdma_rxe crc32_generic && ip link add roce type dummy && rdma link add rxe0 type rxe netdev roce
printf '[[infiniband]]\nname = "x"\ndevice = "rxe0"\n' >/run/roce.toml
check 'a port in Ethernet mode' refuses 'Ethernet mode' "${small[@]}" -- --config /run/roce.toml

echo 400 >/proc/sys/vm/nr_hugepages
ip netns add gw
ip -n gw link set lo up
files() { find /run /dev/hugepages /dev/shm -xdev -path '*dpdk*' ! -name dpdk | sort; }
files >/run/before
ip netns exec gw dpdk-ipoib -l "${LCORES:-0-1}" &>"$LAB_OUT/gw.log" &
echo $! >/run/gw.pid
ctl() { on gw dpdk-ipoib-ctl "$@"; }
require 'it starts with no subnet manager' wait_for 90 ctl status
check 'and says what it waits for' says 'no subnet manager' ctl status
check 'it runs on hugepages' not says '^HugePages_Free: +400' cat /proc/meminfo
check 'ipoib0 has no carrier' says NO-CARRIER ip -n gw link show ipoib0

capture "$LAB_OUT/wire.pcap"
require 'the subnet comes up' sm_start 4
ip -n gw address add 192.0.2.1/24 dev ipoib0
ip -n gw address add 2001:db8:1::1/64 dev ipoib0
require 'host a comes up' ib_host a 2 datagram 192.0.2.2/24 2001:db8:1::2/64
require 'host b comes up' ib_host b 3 datagram 192.0.2.3/24 2001:db8:1::3/64
require 'it is an IPoIB host' wait_for 20 reaches a -M 'do' -s 2016 192.0.2.1
check 'its first ping to a silent host is not lost' reaches gw 192.0.2.3
check 'nor by IPv6' reaches gw 2001:db8:1::2
check 'it answers on its link-local address' reaches b fe80::202:c903:a0:10%ib0
on a sysctl -qw net.ipv4.icmp_echo_ignore_broadcasts=0
on gw sysctl -qw net.ipv4.icmp_echo_ignore_broadcasts=0
check 'it sends broadcasts' says 'from 192.0.2.2' on gw ping -n -b -c 2 -i 0.5 -W 3 192.0.2.255
ip -n gw address add 239.1.2.3/32 dev ipoib0 autojoin
check 'it hears a group that the host joins' wait_for 10 reaches a -I ib0 239.1.2.3
ip -n a address add 239.4.5.6/32 dev ib0 autojoin
check 'it sends to a group' wait_for 10 reaches gw -I ipoib0 239.4.5.6
capture
check 'the capture holds our ARP, ND and SA requests' \
  test "$(tshark -r "$LAB_OUT/wire.pcap" -Y 'arp.src.proto_ipv4 == 192.0.2.1 || icmpv6.nd.ns.target_address ==
    2001:db8:1::2 || infiniband.pathrecord.sgid == fe80::2:c903:a0:10' -T fields -e _ws.col.Protocol 2>/dev/null |
    sort -u | wc -l)" -ge 3
check 'and the datagrams that prove the queues' test "$(frames "$LAB_OUT/wire.pcap" 'ip.proto == 253')" -ge 24
check 'tshark finds nothing malformed' \
  test "$(frames "$LAB_OUT/wire.pcap" '_ws.malformed || _ws.expert.severity == error')" = 0

check 'TCP to it' stream a gw 192.0.2.1
check 'TCP from it' stream gw b 2001:db8:1::3
check 'by virtio-user' json_is '.interfaces[0].host == "virtio-user"' status
qpn_at() { ip -n "$1" neighbour show 192.0.2.1 | grep -oP 'lladdr ..:\K.{8}'; }
spread() { reaches a 192.0.2.1 && reaches b 192.0.2.1 && [[ $(qpn_at a) != "$(qpn_at b)" ]]; }
check 'two peers send to two workers' wait_for 10 spread

head -c 400000 /dev/urandom >/run/sent
# arrives FROM TO ADDRESS: a file crosses by TCP, and is the same.
arrives() {
  local port=$((++last_port))
  on "$2" timeout 60 socat -u "TCP6-LISTEN:$port,ipv6only=0" CREATE:/run/arrived &
  on "$1" timeout 60 socat -b 200000 -u OPEN:/run/sent "TCP:$3:$port,retry=100,interval=0.1" &&
    wait $! && cmp /run/sent /run/arrived
}
last_port=15000
# in_super_packets rx|tx COMMAND...: meanwhile ipoib0's frames are longer than its MTU on average.
# The kernel counts them as they cross vhost-net, before any GRO of its own.
in_super_packets() {
  local -a before after
  mapfile -t before < <(on gw cat "/sys/class/net/ipoib0/statistics/$1"_{bytes,packets})
  "${@:2}" || return
  mapfile -t after < <(on gw cat "/sys/class/net/ipoib0/statistics/$1"_{bytes,packets})
  local bytes=$((after[0] - before[0])) frames=$((after[1] - before[1]))
  echo "${*:2}: $bytes bytes in $frames frames" | tee -a "$LAB_OUT/offloads.log"
  ((bytes > frames * (2044 + 14)))
}
# by_queue N COMMAND...: the kernel sends the file to that queue.
by_queue() {
  local before
  sent_by() { on gw tc -s -j qdisc show dev ipoib0 | jq ".[] | select(.parent == \":$(($1 + 1))\").bytes"; }
  on gw tc filter add dev ipoib0 egress matchall action skbedit queue_mapping "$1" &&
    before=$(sent_by "$1") && "${@:2}" && (($(sent_by "$1") - before >= $(wc -c </run/sent)))
  local result=$?
  on gw tc filter del dev ipoib0 egress
  return $result
}
for peer in a b; do
  for address in 192.0.2.1 '[2001:db8:1::1]'; do
    check "GRO from $peer to $address" in_super_packets rx arrives $peer gw "$address"
  done
done
modprobe -a sch_ingress cls_matchall act_skbedit
on gw tc qdisc add dev ipoib0 clsact
queues=$(on gw find /sys/class/net/ipoib0/queues -name 'tx-*' | wc -l)
check 'ipoib0 has several queues' test "$queues" -gt 1
for ((queue = 0; queue < queues; ++queue)); do
  for address in 192.0.2.2 '[2001:db8:1::3]'; do
    [[ $address == 192* ]] && peer=a || peer=b
    check "TSO on queue $queue to $address" by_queue $queue in_super_packets tx arrives gw "$peer" "$address"
  done
done
check 'the kernel leaves checksums to it' says '^tx-checksumming: on' on gw ethtool -k ipoib0
on a timeout 60 socat UDP6-RECVFROM:7,ipv6only=0,fork EXEC:cat &>/dev/null &
echoes() { [[ $(on gw socat -t 2 - "UDP:$1:7" <<<datagram) == datagram ]]; }
for address in 192.0.2.2 '[2001:db8:1::2]'; do check "UDP to $address" wait_for 10 echoes "$address"; done
# TCP would hide a wrong checksum by sending again.
checksum_errors() { on "$1" nstat -aszj | jq '.kernel | .TcpInCsumErrors + .UdpInCsumErrors + .Udp6InCsumErrors'; }
for host in gw a b; do check "$host saw no wrong checksum" test "$(checksum_errors $host)" = 0; done
check 'no offload was refused' json_is 'all(.[]; .reason != "bad_host_offload")' drops

linux_dropped() { on gw cat /sys/class/net/ipoib0/statistics/tx_dropped; }
counted() { ctl --json drops | jq 'map(select(.reason == "receive_ring_full").interfaces.ipoib0) | add // 0'; }
has_counted() { (($(counted) == $1)); }
by_linux=$(linux_dropped) by_us=$(counted)
kill -STOP "$(</run/gw.pid)"
head -c 4000 /dev/zero | on gw socat -b 1 -u - UDP-SENDTO:192.0.2.2:9
kill -CONT "$(</run/gw.pid)"
by_linux=$(($(linux_dropped) - by_linux))
check "ipoib0's queue overflows while the daemon is stopped" test $by_linux -gt 0
check 'and just those drops are charged to it' wait_for 10 has_counted $((by_us + by_linux))

check 'ctl shows their paths' json_is 'map(select(.state == "ready")) | length == 2' paths
check 'and the broadcast group' json_is 'any(.[]; .role == "broadcast" and .mtu == 2048)' groups

# A server with two ports in the subnet, kept apart by arp_filter, rp_filter and a table for each.
ip netns add rails
on rails sysctl -qw net.ipv4.conf.all.{arp_filter=1,arp_announce=2,rp_filter=1}
for n in 5 6; do
  ip link set "ib$n" netns rails
  printf '%s\n' "address add 192.0.2.2$n/24 dev ib$n" "link set ib$n up" \
    "route add 192.0.2.0/24 dev ib$n table $n" "rule add from 192.0.2.2$n table $n" | ip -n rails -batch -
  wait_for 30 on rails grep -q 1 "/sys/class/net/ib$n/carrier"
done
each_rail() { reaches gw 192.0.2.25 && reaches gw 192.0.2.26; }
check 'each address of a multi-rail server is found at its own port' wait_for 8 each_rail

ip -n gw address add 192.0.2.3/24 dev ipoib0
check 'a duplicate address is reported' wait_for 10 says '192.0.2.3 is also claimed' ctl status

check 'SIGTERM ends it with 0' gateway_stop
check 'ipoib0 is gone' not ip -n gw link show ipoib0
check 'its hugepages are free' says '^HugePages_Free: +400' cat /proc/meminfo
check 'it leaves no file' diff /run/before <(files)
