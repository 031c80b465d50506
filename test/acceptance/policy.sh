# shellcheck shell=bash
# Each action of the rules between Linux hosts, and explain, trace and capture on the same traffic.
export CONFIG
CONFIG=$(
  cat <<'END'
[[rule]]
name = "everything"
action = "count"

[[rule]]
name = "marker"
in = "fabric0"
payload = 'SECRET-[0-9]{4}'
action = "drop"

[[rule]]
name = "a-may"
from = ["192.0.2.2", "2001:db8:1::2"]
protocol = "tcp"
action = "accept"

[[rule]]
name = "closed"
in = "fabric0"
out = ["uplink0", "host"]
ports = "5200-5299"
action = "drop"

[[rule]]
name = "slow"
from = "192.0.2.3"
to = "198.51.100.2"
protocol = "icmp"
action = "limit"
rate = 2
END
)
site_up
require 'IPv6 crosses it' wait_for 10 reaches a 2001:db8:2::2

hits() { ctl --json rules | jq --arg name "$1" ".[] | select(.name == \$name).${2:-packets}"; }
connects() { on "$1" timeout 3 bash -c ": >/dev/tcp/$2/$3"; }
secret=$(printf 'SECRET-1234' | od -An -tx1 | tr -d ' \n')
for namespace in e gw; do
  for port in 5201 5301; do on $namespace iperf3 -s -D -p $port; done
  wait_for 10 says :5301 on $namespace ss -ltn
done

for address in 198.51.100.2 2001:db8:2::2 192.0.2.1; do
  check "drop: b cannot reach the closed port of $address" not connects b $address 5201
  check 'but it can reach another' wait_for 10 connects b $address 5301
  check 'accept: a can reach the closed one' wait_for 10 connects a $address 5201
done
wait_for 10 reaches a -s 5000 2001:db8:2::2 &>/dev/null # learns the path MTU
check 'payload: a marked ping is dropped' not reaches a -p "$secret" 198.51.100.2
check 'also in IPv6 fragments' not reaches a -s 5000 -p "$secret" 2001:db8:2::2
check 'and behind IPv4 options' not reaches a -R -p "$secret" 198.51.100.2
check 'unmarked fragments pass' reaches a -M dont -s 5000 198.51.100.2
check 'in IPv6 too' wait_for 10 reaches a -s 5000 2001:db8:2::2
check 'and so do options' reaches a -R 198.51.100.2
check 'each of those packets was a hit' test "$(hits marker)" -ge 5

began=$(now_ms)
answered=$(on b ping -n -q -c 40 -i 0.1 -W 2 198.51.100.2 | awk '/received/ { print $4 }')
at_most 'limit: pings answered of 40' $((($(now_ms) - began) * 2 / 1000 + 2)) "$answered" packets
check 'but not none' test "$answered" -ge 5
check 'the rest were counted' test "$(hits slow dropped)" -eq $((40 - answered))
check 'count: it saw them all, and went on' test "$(hits everything)" -gt "$(($(hits slow) + $(hits marker)))"

check 'explain names the rule' says "'closed': drop" ctl explain 192.0.2.3 198.51.100.2 --port 5201
check "explain has OpenSM's path" says "path +LID $(($(</sys/class/infiniband/vib2/ports/1/lid)))," \
  ctl explain 198.51.100.2 192.0.2.2
check 'explain knows the host' says 'delivered to the host' ctl explain 192.0.2.2 192.0.2.1 --port 22

ctl trace --count 3 --seconds 20 icmp and host 192.0.2.2 >"$LAB_OUT/trace.txt" 2>/run/trace.err &
tracer=$!
ip netns exec gw dpdk-ipoib-ctl --socket /run/gw.sock capture -w "$LAB_OUT/fabric.pcap" host 192.0.2.2 \
  2>/run/capture.err &
capturer=$!
ctl capture -i uplink0 -c 2 icmp 2>/run/pipe.err | cat >"$LAB_OUT/uplink.pcap" &
piper=$!
wait_for 20 grep -q tracing /run/trace.err
wait_for 20 grep -q capturing /run/capture.err
wait_for 20 grep -q capturing /run/pipe.err
check 'traffic passes while it is watched' cold a 198.51.100.2
WAIT=1 reaches a -p "$secret" 198.51.100.2 &>/dev/null
check 'the trace ends by itself' wait $tracer
check 'it has both directions and the drop' test \
  "$(grep -Ec 'verdict +(forwarded by (uplink0|fabric0)|dropped as rule)' "$LAB_OUT/trace.txt")" = 3
kill -TERM $capturer
check 'the capture ends cleanly' wait $capturer
tshark -r "$LAB_OUT/fabric.pcap" -T fields -e frame.protocols >/run/protocols 2>/dev/null
check 'Wireshark reads IPoIB with its pings' test "$(grep -c '^ipoib:ip:icmp' /run/protocols)" = 3
check 'and its ARP' grep -x 'ipoib:arp' /run/protocols
wait $piper
check 'a capture of Ethernet goes down a pipe' test "$(frames "$LAB_OUT/uplink.pcap" icmp)" = 2

cp /run/gw.toml /run/good.toml
sed -i 's/SECRET-\[0-9\]{4}/SECRET-(/' /run/gw.toml
check 'a bad pattern is refused by name' says "rule 'marker'.*parenthesis" not ctl reload
check 'and the old one still holds' not reaches a -p "$secret" 198.51.100.2

ip -n a address add 203.0.113.5/32 dev lo
# Whether a packet with a source that is not routed to InfiniBand arrives.
forgery_arrives() {
  local before
  before=$(on e nstat -asz IcmpInEchos | tail -n 1)
  WAIT=1 reaches a -I 203.0.113.5 198.51.100.2
  [[ $(on e nstat -asz IcmpInEchos | tail -n 1) != "$before" ]]
}
check 'a forged source passes by default' forgery_arrives
sed -e 's/SECRET-/PRIVATE-/' -e 's/^mode = .*/&\nreverse_path = "strict"/' /run/good.toml >/run/gw.toml
pings_start a 198.51.100.2
check 'the rules reload' ctl reload
check 'the old pattern has gone' reaches a -p "$secret" 198.51.100.2
pings_end 'pings lost over the reload' 0
check 'a strict interface stops the forged source' not forgery_arrives
check 'every drop has its reason' json_is 'map(.reason) | contains(["rule", "rate_limit", "reverse_path"])' drops
