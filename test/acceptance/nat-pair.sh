# shellcheck shell=bash
# The pair of config/nat-pair: a translated TCP transfer survives the loss of its gateway.
# shellcheck source=firewall-lib.sh
. "$LAB/../acceptance/firewall-lib.sh"
fabric_up hcas=6
require 'the subnet comes up' sm_start 0
require 'the Linux hosts come up' hosts_up
ip -n e route delete default
for n in 1 2; do switch_port wire$n; done
HOST_NUMBER=11 WIRE=wire1 require 'the first gateway starts' gateway_start
HOST_NUMBER=12 WIRE=wire2 GW=gw2 HCA=5 require 'the second one starts' gateway_start
ip -n gw link add sync0 type veth peer name sync0 netns gw2

# start_member GATEWAY OWN PARTNER: those two end the addresses on sync0.
start_member() {
  local etc=/etc/netns/$1/conntrackd # which `ip netns exec` mounts on /etc/conntrackd
  mkdir -p "$etc"
  install config/nat-pair/notify.sh "$etc"
  sed -e "s|/run/conntrackd|/run/$1.conntrackd|" -e "s/113\.1$/113.$2/; t; s/113\.2$/113.$3/" \
    config/nat-pair/conntrackd.conf >"$etc/conntrackd.conf"
  ip -n "$1" address add "203.0.113.$2/30" dev sync0
  ip -n "$1" link set sync0 up
  on "$1" sysctl -qw net.ipv4.ip_forward=1
  on "$1" nft -f config/nat-pair/nftables.conf || return
  on "$1" conntrackd &>"$LAB_OUT/$1.conntrackd.log" &
  wait_for 30 on "$1" conntrackd -s || return
  keepalived_start "$1" "$PWD/config/nat-pair/keepalived.conf"
}
leads() { says ' 192.0.2.1/' ip -n "$1" address && says ' 198.51.100.1/' ip -n "$1" address; }
has_received() { (($(stat -c %s /run/received) >= $1)); }
goes_on() { wait_for 60 has_received $(($(stat -c %s /run/received) + (2 << 20))); }
has_leases() {
  on "$1" dpdk-ipoib-ctl --socket "/run/$1.sock" --json flows | tee /dev/stderr |
    jq -en 'input | [.flows[] | select(.state == "leased" and .protocol == "tcp")] | length >= 2'
}

require 'the first gateway has its services' start_member gw 1 2
require 'and leads' wait_for 40 leads gw
require 'the second has them too' start_member gw2 2 1
serve e 80
require 'a node gets out by the shared address' wait_for 40 says c633:6401 ask a 198.51.100.2 80

head -c 256K /dev/urandom >/run/block
ip netns exec e timeout 300 socat -u TCP-LISTEN:9000 - >/run/received &
receiver=$!
wait_for 20 says :9000 on e ss -ltn
while [[ ! -e /run/enough ]] && cat /run/block; do sleep 0.05; done | tee /run/sent |
  ip netns exec a timeout 300 socat -u - TCP:198.51.100.2:9000 &
sender=$!
require 'a transfer runs' goes_on
if is_product; then check 'on leases' wait_for 20 has_leases gw; fi
check 'the standby knows of it' wait_for 20 says 'ESTABLISHED.*dport=9000' on gw2 conntrackd -e
check 'and is still the standby' not leads gw2

fault 1 link down
require 'the second gateway takes over' wait_for 30 leads gw2
require 'the transfer goes on' goes_on
if is_product; then check 'on leases again' wait_for 20 has_leases gw2; fi
touch /run/enough
wait "$sender"
verdict $? 'the sender ends cleanly'
wait "$receiver"
verdict $? 'so does the receiver'
check 'every byte arrived' cmp /run/sent /run/received
check 'conntrack saw the close' wait_for 10 says 'TIME_WAIT.*dport=9000' on gw2 conntrack -L
