# shellcheck shell=bash
# Nobody notices `dpdk-ipoib-ctl restart`. It follows routing, whose gateway has BGP sessions.

# Emulated, a restart stops traffic for seconds, so the timers are long.
for router in gw:fabric0:255 b:ib0:100; do
  IFS=: read -r host link priority <<<"$router"
  cat >"/run/$host.keepalived" <<END
vrrp_instance one {
  interface $link
  virtual_router_id 1
  priority $priority
  advert_int 10
  virtual_ipaddress {
    192.0.2.200/24
  }
}
END
  keepalived_start "$host" "/run/$host.keepalived"
done
vrrp_changes() { cat "$LAB_OUT"/*.keepalived.log | grep -c Entering; }
bgp() { on gw vtysh -N gw -d bgpd -c "$1" 2>/dev/null; }
bgp_sessions() { bgp 'show bgp neighbors json' | jq -c 'map([.bgpState, .connectionsEstablished])'; }
all_established() { bgp_sessions | tee /dev/stderr | jq -e 'length == 4 and all(.[0] == "Established")'; }

# transfer_start SERVER ADDRESS, then transfer_is_whole SERVER: one TCP connection from host a.
declare -A senders
transfer_start() {
  ip netns exec "$1" socat -u TCP-LISTEN:7007 "CREATE:/run/$1.received" &
  wait_for 30 says :7007 on "$1" ss -ltn
  until [[ -e /run/enough ]]; do seq 2000 && sleep 0.2; done | tee "/run/$1.sent" | ip netns exec a socat -u - "TCP:$2:7007" &
  senders[$1]=$!
  wait_for 30 test -s "/run/$1.received"
}
transfer_is_whole() { wait "${senders[$1]}" && wait_for 60 cmp "/run/$1.sent" "/run/$1.received"; }

require 'the gateway leads a VRRP group' wait_for 60 says 192.0.2.200 ip -n gw address
require 'which has a backup' wait_for 30 grep -q BACKUP "$LAB_OUT/b.keepalived.log"
require 'BGP is up' wait_for 60 all_established
require 'a transfer crosses the gateway' transfer_start e 198.51.100.2
require 'and one ends on it' transfer_start gw 192.0.2.1
reaches b 198.51.100.2 >/dev/null
changes=$(vrrp_changes) sessions=$(bgp_sessions)

check 'a restart' ctl restart
check 'traffic goes on' wait_for 20 reaches a 203.0.113.7
sm_stop 0
check 'a restart with no subnet manager' ctl restart
check 'traffic goes on' wait_for 20 reaches b 198.51.100.2
check 'broadcast does' wait_for 20 cold a 192.0.2.200
check "BGP's routes are in use" has_hops 2

touch /run/enough
check 'the transfer across is whole' transfer_is_whole e
check 'so is the one to the gateway' transfer_is_whole gw
check 'no BGP session has dropped' test "$(bgp_sessions)" = "$sessions"
check 'VRRP has not changed state' test "$(vrrp_changes)" = "$changes"
check 'the gateway stops' gateway_stop
check 'and its host interfaces go' not ip -n gw link show fabric0
