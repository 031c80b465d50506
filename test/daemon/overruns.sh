#!/usr/bin/env bash
# What Linux drops on the way into a host interface is counted, if a full queue is the cause.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"

# flood ADDRESS: more datagrams than a TAP holds.
flood() { perl -MSocket -e 'socket(S, PF_INET, SOCK_DGRAM, 0);
  send(S, "x", 0, sockaddr_in(9, inet_aton($ARGV[0]))) for 1 .. 10000' "$1"; }
linux_dropped() { ip -json -statistics link show "$1" | jq '.[0].stats64.tx.dropped'; }
counted_on() { ctl --json drops | jq --arg name "$1" 'map(select(.reason == "receive_ring_full").interfaces[$name]) | add // 0'; }

# The count starts with the daemon's first reading of a link that has a carrier, so try until then.
overrun_is_counted() {
  local linux ours
  sleep 1.5
  linux=$(linux_dropped fabric0) ours=$(counted_on fabric0)
  kill -STOP "$daemon" && flood 192.0.2.2 && kill -CONT "$daemon"
  linux=$(($(linux_dropped fabric0) - linux))
  for _ in {1..40}; do
    ((linux > 0 && $(counted_on fabric0) == ours + linux)) && return
    sleep 0.1
  done
  return 1
}
in_three_tries() { "$@" || "$@" || "$@"; }
has_carrier() { says LOWER_UP ip link show uplink0; }

cable
check 'it starts' start 1 256
check "a full queue's drops are charged to its interface" in_three_tries overrun_is_counted

ip link set far down
check 'another loses its carrier' eventually not has_carrier
flood 198.51.100.2
ip link set far up
check 'and gets it back' eventually has_carrier
check 'the links are read again' in_three_tries overrun_is_counted
check 'what was sent with no carrier is no overrun' test "$(counted_on uplink0)" = 0
check 'it stops' stop
finish
