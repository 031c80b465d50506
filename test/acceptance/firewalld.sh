# shellcheck shell=bash
# The head node of config/firewalld.
# shellcheck source=firewall-lib.sh
. "$LAB/../acceptance/firewall-lib.sh"
site_up
on gw sysctl -qw net.ipv6.conf.all.forwarding=1 # firewalld turns on IPv4's
cp -r config/firewalld /etc
mkdir -p /run/dbus
require 'D-Bus starts' dbus-daemon --system --fork --nopidfile
ip netns exec gw firewalld --nofork --nopid --log-target console &>"$LAB_OUT/firewalld.log" &
firewalld=$!
# Not by D-Bus, which would start a second firewalld if asked too early.
is_ready() { says 'oifname "uplink0" (goto|jump) nat_POST_campus' on gw nft list table inet firewalld; }
require 'firewalld starts' wait_for 120 is_ready
check_head_node 20

kill "$firewalld" && wait "$firewalld"
on gw nft flush ruleset
check 'once it has stopped, the campus reaches a node' wait_for 10 says peer ask e 192.0.2.2 22
