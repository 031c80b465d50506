# shellcheck shell=bash
# A server whose only NIC, eth0, is in use becomes a gateway, and keeps the NIC throughout.
fabric_up hcas=4
require 'the subnet comes up' sm_start 0
require 'the Linux hosts come up' hosts_up
gateway_namespace gw wire0
on gw sysctl -qw net.ipv6.conf.wire0.accept_dad=0
ip -n gw link set wire0 name eth0
# More queues than workers. A cable would carry the checksums and the VLAN tags.
on gw ethtool -L eth0 rx 3 tx 3
on e ethtool -L eth0 rx 3 tx 3
on e ethtool -K eth0 txvlan off
ip -n gw address add 198.51.100.1/24 dev eth0
ip -n gw address add 2001:db8:2::1/64 dev eth0
ip -n gw link set eth0 up
ip -n e address add 203.0.113.1/32 dev lo
ip -n gw route add default via 198.51.100.2

configure() { example shared-nic gw -e 's/0000:5e:00.0/vib1/' "$@"; }
uplink_is() { json_is ".interfaces[] | select(.name == \"uplink0\") | $1" status; }
has_program() { says 'prog/xdp' ip -n gw link show eth0; }
diverted() { ctl --json status | jq '.interfaces[] | select(.name == "uplink0") | .rx_packets'; }
# kept COMMAND...: it succeeds, and the engine takes nothing from the NIC meanwhile.
kept() {
  local before
  before=$(diverted)
  "$@" && [[ -n $before && $(diverted) == "$before" ]]
}
nic_addresses() { ip -n gw -brief address show eth0; }

# One TCP connection to the NIC's own address, which has to last through everything.
on gw socat TCP-LISTEN:2222 PIPE &
wait_for 20 says :2222 on gw ss -ltn
mkfifo /run/to-session /run/from-session
on e socat - TCP:198.51.100.1:2222 </run/to-session >/run/from-session &
exec 7>/run/to-session 8</run/from-session
session_echoes() {
  local sent=$RANDOM answer
  (echo "$sent" >&7) && read -r -t 15 answer <&8 && [[ $answer == "$sent" ]]
}
require 'a TCP session to the server is open' session_echoes
addresses_before=$(nic_addresses)

configure
run_daemon gw fabric0
require 'traffic crosses the shared NIC' wait_for 40 reaches a 198.51.100.2
check 'the session survives the start' kept session_echoes
check 'the XDP program is attached' has_program
check 'status shows the NIC with its addresses' \
  uplink_is '.state == "up" and .mtu == 1500 and (.addresses | index("198.51.100.1/24"))'
check 'the engine counts what it takes' not kept reaches e 192.0.2.2
check 'IPv6, InfiniBand to Ethernet' wait_for 10 reaches a 2001:db8:2::2
check 'IPv6, Ethernet to a host that has not spoken' wait_for 10 reaches e 2001:db8:1::3
check 'TCP over IPv4, in flows for every queue' stream e a 192.0.2.2 -P 8
check 'TCP over IPv6, the other way' stream b e 2001:db8:2::2
check "transit follows the kernel's default route" reaches a 203.0.113.1
check "InfiniBand reaches the NIC's own address" stream a gw 198.51.100.1
check 'and by IPv6' reaches a 2001:db8:2::1
check "the server's InfiniBand address stays with the kernel" kept reaches e 192.0.2.1
check 'and by IPv6' kept reaches e 2001:db8:1::1

ip -n e address add 198.51.100.3/24 dev eth0
check 'the kernel resolves for a first packet, which is not lost' reaches a 198.51.100.3
check 'and holds the entry' says lladdr ip -n gw neighbour show 198.51.100.3
check 'which neighbours shows' json_is 'any(.address == "198.51.100.3" and .mac != null)' neighbours
on gw sysctl -qw net.ipv4.neigh.eth0.delay_first_probe_time=1
ip -n gw neighbour replace 198.51.100.3 dev eth0 lladdr 02:00:00:00:00:99 nud stale
check 'a stale entry that only transit uses is verified' wait_for 25 reaches a 198.51.100.3

check 'TTL expiry is reported to Ethernet' says '198.51.100.1.*time to live' reaches e -t 1 192.0.2.2
check 'and to InfiniBand' says 'time exceeded' reaches a -t 1 2001:db8:2::2
WAIT=8 check 'an absent InfiniBand host is reported' says unreachable reaches e 192.0.2.99
WAIT=8 check 'an absent Ethernet host is reported' says unreachable reaches a 198.51.100.99
ip -n gw link set eth0 mtu 1400
check "it follows the NIC's MTU" wait_for 10 uplink_is '.mtu == 1400'
check 'and tells InfiniBand' says 'mtu ?= ?1400' reaches b -M 'do' -s 1450 198.51.100.2
ip -n gw link set eth0 mtu 3000
ip -n e link set eth0 mtu 3000
check "Ethernet learns InfiniBand's MTU" says 'mtu ?= ?2044' reaches e -M 'do' -s 2500 192.0.2.2
ip -n e link set eth0 mtu 1500
ip -n gw link set eth0 mtu 4000
check 'an MTU past AF_XDP is a problem that status names' wait_for 10 uplink_is '.problem | test("3826")'
ip -n gw link set eth0 mtu 1500

modprobe 8021q
ip -n e link add link eth0 name tagged up type vlan id 5
ip -n gw link add link eth0 name tagged up type vlan id 5
ip -n e address add 10.5.0.2/24 dev tagged
ip -n gw address add 10.5.0.1/24 dev tagged
ip -n e route add 192.0.2.3 via 10.5.0.1
check 'a VLAN on the NIC works' reaches e 10.5.0.1
WAIT=1 check 'and its frames for InfiniBand stay with the kernel' kept not reaches e 192.0.2.3
ip -n e link del tagged
ip -n gw link del tagged

routed() { json_is "any(.to == \"$1\" and $2)" routes; }
ip -n b address add 10.9.0.1/32 dev lo
ip -n gw route replace default via 192.0.2.3
check 'a default route to InfiniBand is followed' wait_for 10 reaches e 10.9.0.1
check 'and leaves the session alone' kept session_echoes
ip -n gw route add prohibit 10.9.0.0/24
wait_for 10 routed 10.9.0.0/24 true
WAIT=1 check 'a longer prefix elsewhere goes back to the kernel' kept not reaches e 10.9.0.1
ip -n gw route del prohibit 10.9.0.0/24

ip -n e link set eth0 down
check 'it follows the carrier' wait_for 10 uplink_is '.state == "down" and (.problem | test("no link"))'
ip -n e link set eth0 up
ip -n e route add default via 198.51.100.1
check 'and comes back' wait_for 20 reaches a 198.51.100.2

configure -e "/^\[\[ethernet/,\$d"
check 'a reload gives the NIC back' ctl reload
check 'and the program is gone' not has_program
configure -e "\$a addresses = [\"198.51.100.1/24\", \"10.7.0.1/24\"]"
check 'another shares it again' ctl reload
check 'with the routes that were there' wait_for 20 reaches e 10.9.0.1
check 'and an address from the file' reaches e 10.7.0.1
configure
ctl reload >/dev/null
check 'only that address is taken back' test "$(nic_addresses)" = "$addresses_before"
check 'the session survives the reloads' session_echoes

check 'a restart' ctl restart
check 'after which transit goes on' wait_for 20 reaches a 198.51.100.2
check 'the session survives that' session_echoes

daemon=$(</run/gw.pid)
pkill -STOP --parent "$daemon"
check 'and a daemon that hangs' session_echoes
kill -KILL "$daemon" && wait "$daemon" 2>/dev/null
rm /run/gw.pid
check 'after SIGKILL the XDP program is gone' wait_for 10 not has_program
check 'and the session lives' session_echoes

# with CAPABILITIES: the daemon as root, but with no others.
with() { on gw setpriv --bounding-set "-all,$1" --inh-caps -all "${@:2}"; }
small=(dpdk-ipoib -l 0 --no-huge --no-pci -m 512 --file-prefix gw -- --config /run/gw.toml --socket /run/gw.sock)
check 'without CAP_BPF it says so' says 'not permitted.*CAP_BPF' with +net_admin,+net_raw,+ipc_lock timeout 60 "${small[@]}"
with +bpf,+net_admin,+net_raw,+ipc_lock "${small[@]}" &>>"$LAB_OUT/gw.log" &
check 'with the four capabilities it starts again' wait_for 60 reaches a 198.51.100.2
check 'and the session still lives' session_echoes

ip -n gw link set eth0 down
ip -n gw link set eth0 name away
check 'a NIC that loses its name is let go' wait_for 10 uplink_is '.problem | test("eth0 is gone")'
ip -n gw link set away name eth0
ip -n gw link set eth0 up
check 'and is shared again once it is back, with no reload' wait_for 20 reaches a 198.51.100.2
