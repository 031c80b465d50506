# shellcheck shell=bash
# The Ethernet host leaves checksums and segmentation to its veth, as containers do. These are the
# protocols that the kernel of a build machine may lack.
site_up
modprobe -a sctp geneve ip_gre ipip
on e ethtool -K eth0 tx on >/dev/null
head -c 300K /dev/urandom >/run/offloaded

# delivers FROM TO PROTOCOL ADDRESS
delivers() {
  local port=$((20000 + RANDOM % 10000))
  on "$2" timeout 30 socat -u "$3-LISTEN:$port" CREATE:/run/delivered &
  on "$1" timeout 30 socat -u -b 65536 OPEN:/run/offloaded "$3:$4:$port,retry=50,interval=0.2" &&
    wait $! && cmp /run/offloaded /run/delivered
}
# A sender that lost every super-packet would get there too, one retransmission at a time.
losses() { ctl --json drops | jq '[.[] | select(.reason | test("bad_host_offload|receive_ring_full|receive_error")).packets] | add // 0'; }
lost_before=$(losses)

check 'SCTP crosses' delivers e a SCTP4 192.0.2.2
check 'by IPv6 too' delivers e a SCTP6 '[2001:db8:1::2]'
check 'and leaves the host' delivers gw a SCTP4 192.0.2.2
n=0
for kind in 'geneve id 5 udpcsum' 'gre csum key 5' ipip; do
  n=$((n + 1))
  for end in 'a 1 198.51.100.2' 'e 2 192.0.2.2'; do
    read -r host number remote <<<"$end"
    printf '%s\n' "link add offload$n mtu 1400 type $kind remote $remote" \
      "address add 172.16.$n.$number/24 dev offload$n" "link set offload$n up" | ip -n "$host" -batch -
  done
  check "TCP crosses inside ${kind%% *}" delivers e a TCP4 "172.16.$n.1"
done
at_most 'super-packets lost' 0 $(($(losses) - lost_before)) packets
checksum_errors() {
  on a nstat -aszj | jq '.kernel | .TcpInCsumErrors + .UdpInCsumErrors + .SctpChecksumErrors + .IpExtInCsumErrors'
}
at_most 'wrong checksums' 0 "$(checksum_errors)" packets
check 'GRE saw none either' says '"rx":\{[^}]*"errors":0' ip -n a -j -s link show offload2
on e ethtool -K eth0 tx off >/dev/null
