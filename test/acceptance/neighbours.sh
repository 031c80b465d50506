# shellcheck shell=bash
# What only real IPoIB hosts show of the host's neighbour discovery. It leaves the site as it was.
site_up

# The host hears an advertisement only if its own solicitation is understood too.
echo 'interface fabric0 { AdvSendAdvert on; UnicastOnly on; prefix 2001:db8:7::/64 {}; };' >/run/radvd.conf
ip -n gw address add 2001:db8:7::1/64 dev fabric0 nodad
ip netns exec gw radvd -n -m none -C /run/radvd.conf -p /run/radvd.pid &
radvd=$!
on b sysctl -qw net.ipv6.conf.ib0.{router_solicitation_interval=1,disable_ipv6=1,disable_ipv6=0}
check 'radvd answers the solicitation of an InfiniBand host' wait_for 40 says 'inet6 2001:db8:7:' ip -n b -6 address
check 'which crosses by that router' wait_for 20 reaches b 2001:db8:2::2
kill $radvd
on b sysctl -qw net.ipv6.conf.ib0.{accept_ra=0,disable_ipv6=1,disable_ipv6=0}
ip -n b address add 2001:db8:1::3/64 dev ib0 nodad
ip -n b route add default via 2001:db8:1::1
ip -n gw address delete 2001:db8:7::1/64 dev fabric0

check "the routers' anycast address answers" wait_for 20 reaches a 2001:db8:1::

ip -n gw address add 10.255.0.1/32 dev lo
ip -n a route add 10.255.0.1 dev ib0
check "ARP is answered for the host's other addresses" wait_for 10 reaches a 10.255.0.1
ip -n a route delete 10.255.0.1
ip -n gw address delete 10.255.0.1/32 dev lo

# Only b has this address, and the main table leads to a.
ip -n b address add 203.0.113.3/32 dev lo
on b sysctl -qw net.ipv4.conf.ib0.arp_ignore=1
ip -n gw -batch - <<END
route add 203.0.113.3 via 192.0.2.2
route add 203.0.113.3 via 192.0.2.3 table 101
rule add fwmark 101 table 101
END
check "the host's packets go to the router that Linux chose" wait_for 10 reaches gw -m 101 203.0.113.3
ip -n gw -batch - <<END
rule delete fwmark 101 table 101
route delete 203.0.113.3 table 101
route delete 203.0.113.3
END
on b sysctl -qw net.ipv4.conf.ib0.arp_ignore=0
ip -n b address delete 203.0.113.3/32 dev lo
