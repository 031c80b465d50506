# shellcheck shell=bash
# The HA pair of config/, active-active at a VRRP interval of 0.1 s. Host a uses group 1, b group 2.
fabric_up hcas=6
require 'the subnet comes up' sm_start 0
require 'the Linux hosts come up' hosts_up
ip -n b route replace default via 192.0.2.254
ip -n e route add 192.0.2.3 via 198.51.100.254
for n in 1 2; do switch_port wire$n; done
gateway_namespace gw wire1
gateway_namespace gw2 wire2
example ha-pair gw -e s/0000:5e:00.0/vib1/ -e s/0000:3b:00.0/wire1/
example ha-pair gw2 -e s/0000:5e:00.0/vib5/ -e s/0000:3b:00.0/wire2/ -e 's|11/|12/|g'
cp config/ha-pair.keepalived.conf /run/gw.keepalived
sed -e 's/FIRST=200/FIRST=100/' -e 's/SECOND=100/SECOND=200/' config/ha-pair.keepalived.conf >/run/gw2.keepalived
for gw in gw gw2; do
  require "$gw starts" run_daemon $gw uplink0
  keepalived_start $gw /run/$gw.keepalived
done

holds() { says " $2/" ip -n "$1" address; }
shared() {
  holds gw 192.0.2.1 && holds gw2 192.0.2.254 && ! holds gw2 192.0.2.1 && ! holds gw 192.0.2.254 &&
    reaches a 198.51.100.2 && reaches a 2001:db8:2::2 && reaches b 198.51.100.2
}
settled() { wait_for 40 shared && sleep 2 && wait_for 10 shared; }

# outage NAME LIMIT_MS COMMAND...: the longest silence that host a's pings meet, in either family.
outage() {
  local address pingers=()
  for address in 198.51.100.2 2001:db8:2::2; do
    ip netns exec a ping -n -D -i 0.05 -w 5 $address >"/run/outage-$address" &
    pingers+=($!)
  done
  sleep 1
  "${@:3}"
  wait "${pingers[@]}"
  at_most "$1" "$2" "$(awk -F '[][]' 'FNR == 1 { last = 0 }
    /bytes from/ { if (last && $2 - last > most) most = $2 - last; last = $2; replies[FILENAME]++ }
    END { for (file in replies) good += replies[file] > 30; printf "%d", good == 2 ? most * 1000 : 5000 }' /run/outage-*)" ms
}

require 'each gateway leads one group' settled
outage 'outage when the InfiniBand cable is pulled' 999 fault 1 link down
check 'carrier followed the link' says NO-CARRIER ip -n gw link show fabric0
fault 1 link up
require 'the first gateway takes its group back' settled
outage 'outage when the Ethernet cable is pulled' 999 ip -n lan link set to-wire1 down
ip -n lan link set to-wire1 up
require 'and again' settled

pings_start a 198.51.100.2
check 'drain returns once the traffic has gone' ctl drain
check 'the partner holds the addresses' holds gw2 192.0.2.1
check 'the drained host can still be reached' reaches e 198.51.100.11
check 'it stops' gateway_stop
pings_end 'pings lost over the drain and the stop' 0
require 'it starts again' run_daemon gw uplink0
require 'and takes its group back' settled

outage 'outage when the daemon is killed' 999 kill -KILL "$(</run/gw.pid)"
rm /run/gw.pid
check 'its host interface stays, without carrier' says NO-CARRIER ip -n gw link show fabric0
check 'so keepalived has let go' not holds gw 192.0.2.1
check 'the other group never noticed' reaches b 198.51.100.2
