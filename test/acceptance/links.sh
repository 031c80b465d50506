# shellcheck shell=bash
# Devices stacked on the Ethernet host interface, and what routing daemons see of the links.
modprobe -a 8021q macvlan
site_up

check "the InfiniBand host interface has the port's speed" says '^40000$' on gw cat /sys/class/net/fabric0/speed

ip -n gw -batch - <<END
link add vlan10 link uplink0 up type vlan id 10
address add 203.0.113.1/24 dev vlan10
address add 2001:db8:10::1/64 dev vlan10
END
ip -n e -batch - <<END
link add vlan10 link eth0 up type vlan id 10
address add 203.0.113.2/24 dev vlan10
address add 2001:db8:10::2/64 dev vlan10
END
on gw sysctl -qw net.ipv4.conf.{vlan10,fabric0}.forwarding=1
check 'a VLAN made with ip answers' wait_for 10 reaches e -M 'do' -s 1472 203.0.113.1
check 'in IPv6 too' wait_for 10 reaches e 2001:db8:10::1
check "it carries the host's TCP" stream gw e 203.0.113.2
check 'and transit' reaches a 203.0.113.2
for host in gw e; do ip -n $host link delete vlan10; done

printf '%s\n' 'vrrp_instance campus {' 'interface uplink0' 'virtual_router_id 9' 'version 3' 'advert_int 0.2' \
  use_vmac 'virtual_ipaddress {' 198.51.100.254/24 '}' '}' >/run/vmac.conf
keepalived_start gw /run/vmac.conf
vrrp=$!
check "keepalived's use_vmac answers" wait_for 30 reaches e 198.51.100.254
check 'from the virtual MAC' wait_for 10 eval 'cold e 198.51.100.254 && says 00:00:5e:00:01:09 ip -n e neighbour'
ip -n e route add 192.0.2.2 via 198.51.100.254
taken() { on gw cat /sys/class/net/vrrp.9/statistics/rx_packets; }
before=$(taken)
check 'transit for that MAC crosses' says ' 30 received' on e ping -n -c 30 -i 0.02 -w 20 192.0.2.2
at_most 'of which Linux saw' 15 $(($(taken) - before)) packets
ip -n e route delete 192.0.2.2
kill $vrrp && wait $vrrp

birds=()
for router in gw:1 e:2; do
  cat >"/run/${router%:*}.bird" <<END
router id 10.0.0.${router#*:};
protocol device {}
protocol ospf { area 0 { interface "fabric0" { stub; }; interface "uplink0", "eth0" { type ptp; hello 1; dead 10; }; }; }
END
  ip netns exec "${router%:*}" bird -f -c "/run/${router%:*}.bird" -s "/run/${router%:*}.bird.ctl" &
  birds+=($!)
done
is_announced() { says 192.0.2.0/24 birdc -s /run/e.bird.ctl show route; }
check 'BIRD announces the InfiniBand subnet' wait_for 40 is_announced
check 'a drain' ctl drain
check 'withdraws it' wait_for 20 not is_announced
check 'while transit goes on' reaches a 198.51.100.2
ctl resume >/dev/null
check 'and resuming brings it back' wait_for 30 is_announced
kill "${birds[@]}" && wait "${birds[@]}"
