#!/usr/bin/env bash
# An Ethernet device that goes and returns is taken back, with no reload.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"

new_namespace && peer=$!

# plug [SETTING...]: a new wire0, whose other end is in the peer's namespace.
plug() {
  ip link add wire0 "$@" type veth peer name eth0 netns "$peer"
  on_peer ip -batch - <<END
link set eth0 up
address add 198.51.100.2/24 dev eth0
route add default via 198.51.100.1
END
}
crosses() { on_peer ping -n -c 1 -W 1 "$@" 192.0.2.2 >/dev/null; }
uplink() { shows status ".interfaces[] | select(.name == \"uplink0\") | $1"; }
is_down_for() { uplink ".state == \"down\" and (.problem | test(\"$1\"))"; }
doctor_says() { [[ $(ctl doctor) == *"$1"* ]]; }
host_index() { ip -json link show uplink0 | jq '.[].ifindex'; }
host_has() { [[ $(ip link show uplink0) == *"$1"* ]]; }
peer_knows() { [[ $(on_peer ip neighbour show 198.51.100.1) == *"$1"* ]]; }

plug
check 'it starts' start 1 256
check 'traffic crosses' eventually crosses
index=$(host_index)
received=$(ctl --json status | jq '.interfaces[] | select(.name == "uplink0") | .rx_packets')

ip link delete wire0
check 'status says that the device was removed' eventually is_down_for 'wire0 was removed'
check 'so does doctor' doctor_says 'wire0 was removed'
check 'the host interface loses its carrier' eventually host_has NO-CARRIER
plug mtu 1300
check 'a new one is taken, and given the MTU' eventually crosses -M 'do' -s 1472

ip link set wire0 netns "$peer"
check 'it is down while the device is in another namespace' eventually is_down_for wire0
on_peer ip link set wire0 netns $$
check 'and up once that is back' eventually crosses

ip link set wire0 down
check 'a device that is set down stays so' eventually is_down_for 'wire0 is set down'
ip link set wire0 up
check 'until it is set up' eventually crosses

ip link set wire0 address 02:00:00:00:00:77
check 'a new MAC is announced' eventually peer_knows 02:00:00:00:00:77
check 'and served' eventually crosses
check 'the host interface has it too' eventually host_has 02:00:00:00:00:77

check 'the host interface has kept its index' test "$(host_index)" = "$index"
check 'and the counters what they had' uplink ".rx_packets > $received"
check 'it stops' stop
check 'the last device is left as it came' grep -q 'mtu 1300' <(ip link show wire0)
finish
