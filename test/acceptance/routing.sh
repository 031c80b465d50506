# shellcheck shell=bash
# The scale-out of config/: FRR on the gateway learns a prefix from two routers, e and f, by BGP.
fabric_up hcas=6
require 'the subnet comes up' sm_start 0
require 'the Linux hosts come up' hosts_up
eth_host f wire2 198.51.100.3/24 2001:db8:2::3/64
for link in wire1 wire2; do switch_port $link; done
for family in -4 -6; do ip -n e $family route delete default; done
gateway_namespace gw wire1
example scale-out gw -e s/0000:5e:00.0/vib1/ -e s/0000:3b:00.0/wire1/
require 'the gateway starts' run_daemon gw uplink0

# frr_start NAMESPACE: on /run/frr/NAMESPACE/bgpd.conf.
frr_start() {
  local daemon
  chown -R frr: /run/frr
  for daemon in zebra bgpd; do
    touch "/run/frr/$1/$daemon.conf"
    on "$1" /usr/lib/frr/$daemon -d -N "$1" -P 0 -f "/run/frr/$1/$daemon.conf" --log "file:/run/frr/$1/$daemon.log"
  done
}
mkdir -p /run/frr/{gw,e,f}
cp config/scale-out.frr.conf /run/frr/gw/bgpd.conf
for router in e:2 f:3; do
  ip -n "${router%:*}" address add 203.0.113.7/32 dev lo
  ip -n "${router%:*}" address add 2001:db8:9::7/128 dev lo
  cat >"/run/frr/${router%:*}/bgpd.conf" <<END
frr defaults datacenter
router bgp 64513
 bgp router-id 198.51.100.${router#*:}
 neighbor 198.51.100.1 remote-as 64512
 neighbor 2001:db8:2::1 remote-as 64512
 address-family ipv4 unicast
  network 203.0.113.7/32
  no neighbor 2001:db8:2::1 activate
 exit-address-family
 address-family ipv6 unicast
  network 2001:db8:9::7/128
  neighbor 2001:db8:2::1 activate
 exit-address-family
END
done
for router in e f gw; do check "FRR starts on $router" frr_start $router; done

has_hops() { json_is "[.[] | select(.to | test(\"^(203.0.113.7|2001:db8:9::7)/\")) | .via | length] == [$1, $1]" routes; }
require 'both prefixes arrive with two next hops' wait_for 60 has_hops 2
check 'FRR installed them as nexthop objects' says nhid ip -n gw route show 203.0.113.7
check 'the routers have learnt the way back' wait_for 20 reaches a 203.0.113.7
check 'by IPv6 too' wait_for 20 reaches a 2001:db8:9::7

# flows ADDRESS: sends 24 flows of one packet, and prints how many reached e and how many f.
flows() {
  local router
  for router in e f; do NSTAT_HISTORY=/run/$router.nstat on $router nstat -n; done
  # shellcheck disable=SC2016 # the inner shell expands them
  on a bash -c 'for port in {7001..7024}; do echo >/dev/udp/$1/$port; done' - "$1"
  sleep 0.7
  for router in e f; do
    NSTAT_HISTORY=/run/$router.nstat on $router nstat -z UdpNoPorts Udp6NoPorts | awk '{ sum += $2 } END { print sum }'
  done | xargs
}
is_split() { flows "$1" | tee /dev/stderr | awk '{ exit !($1 > 2 && $2 > 2 && $1 + $2 == 24) }'; }
all_reach_e() { [[ $(flows "$1") == '24 0' ]]; }
check 'IPv4 flows are split over both' is_split 203.0.113.7
check 'so are IPv6 flows' is_split 2001:db8:9::7

# A static route, which BGP will not withdraw.
ip -n e address add 203.0.113.8/32 dev lo
ip -n f address add 203.0.113.8/32 dev lo
ip -n gw route add 203.0.113.8 nexthop via 198.51.100.2 nexthop via 198.51.100.3
check 'a multipath route from ip is split too' wait_for 3 is_split 203.0.113.8
ip -n lan link set to-wire2 nomaster
check 'a silent next hop is skipped' wait_for 20 all_reach_e 203.0.113.8
check 'BGP withdraws it' wait_for 20 has_hops 1
ip -n lan link set to-wire2 master switch
check 'it is used again when it answers' wait_for 10 is_split 203.0.113.8

ip -n gw route add unreachable 203.0.113.9 metric 20
check 'an unreachable route is reported' wait_for 3 says 'host unreachable' reaches a 203.0.113.9
ip -n gw route add blackhole 203.0.113.9 metric 10
WAIT=1 reaches a 203.0.113.9 >/dev/null
check 'a blackhole of a lower metric wins' json_is 'any(.[]; .reason == "blackhole_route")' drops

check 'a drain' ctl drain
check 'withdraws the InfiniBand subnet' wait_for 3 not says 192.0.2 ip -n e route
check 'resuming' ctl resume
check 'advertises it again' wait_for 30 reaches a 203.0.113.7
