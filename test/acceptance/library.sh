# shellcheck shell=bash
# An installed build: the gateway scenario, then both examples. test/installed.sh puts them on PATH.
# shellcheck source=gateway.sh
. test/acceptance/gateway.sh
check 'the daemon is the installed one' says /prefix/bin/dpdk-ipoib readlink "/proc/$(</run/gw.pid)/exe"
check 'it stops' gateway_stop

# run_example PROGRAM ARGUMENTS...: in the daemon's place.
run_example() {
  ip netns exec gw "$1" -l 0-1 --no-huge --no-pci -m 768 -- "${@:2}" &>>"$LAB_OUT/$1.log" &
  echo $! >/run/gw.pid
}

# answers HOST SOCAT_ADDRESS QUESTION ANSWER
answers() { [[ $(on "$1" socat -t 2 - "$2" <<<"$3") == "$4" ]]; }

run_example marking_gateway /run/gw.toml /run/gw.sock
for port in 2049 2050; do
  # shellcheck disable=SC2016 # socat's shell expands it
  ip netns exec e socat "UDP4-RECVFROM:$port,ip-recvtos,fork" 'SYSTEM:read -r _; echo $SOCAT_IP_TOS' &
done
require 'the gateway with a stage forwards' wait_for 90 cold a 198.51.100.2
check 'its stage marks NFS' wait_for 20 answers a UDP4:198.51.100.2:2049 tos 104
check 'and nothing else' wait_for 20 answers a UDP4:198.51.100.2:2050,tos=32 tos 32
WAIT=1 check 'it drops what claims that class' not reaches a -Q 104 198.51.100.2
check 'which is counted' json_is '.[] | select(.reason == "stage") | .packets == 1' drops
check 'IPv6 passes' wait_for 10 reaches a 2001:db8:2::2
check 'restart is refused, with a reason' says 'part of an application' ctl restart
check 'it stops' gateway_stop

full=$(printf '%02015d' 7) # with a newline, UDP and IPv4, the MTU
sed 's/^name = .*/&\ndevice = "vib1"/' examples/udp_echo.toml >/run/echo.toml
run_example udp_echo /run/echo.toml ipoib0
require 'the echo service answers pings' wait_for 90 cold a 192.0.2.1
check 'it echoes over IPv4' wait_for 20 answers a UDP4:192.0.2.1:7 hello hello
check 'over IPv6' wait_for 20 answers b 'UDP6:[2001:db8:1::1]:7' hello hello
check 'and at the full MTU' answers a UDP4:192.0.2.1:7 "$full" "$full"
check 'but not on another port' answers a UDP4:192.0.2.1:8 hello ''
check 'it stops' gateway_stop
