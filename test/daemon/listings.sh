#!/usr/bin/env bash
# Large listings, their filters, and clients that do not read them.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"

count=100000
peak_megabytes() { awk '$1 == "VmHWM:" { print int($2 / 1024) }' "/proc/$daemon/status"; }
# lists JQ_TEST ARGUMENT...
lists() { ctl --json "${@:2}" | jq -en "input | ($1)" >/dev/null; }
# Far less than the whole table would take, but for ASan, which needs terabytes of addresses.
small_ctl() { ({ [[ ${ASAN_OPTIONS:-} ]] || ulimit -d 16384; } && ctl "$@"); }
has_every_route() { [[ $("$@" | grep -o 192.0.2.3 | wc -l) == "$count" ]]; }
raw_routes() { echo '{"version":1,"command":"routes"}' | socat -t 60 - "UNIX-CONNECT:$work/socket"; }
# Reads one byte, and then waits for the end of the test.
stuck_client() { raw_routes 2>/dev/null | { head -c 1 >>"$work/stuck" && flock -s "$work/held" true; }; }
are_stuck() { [[ $(wc -c <"$work/stuck") == "$1" ]]; }
complains() { ! ctl "${@:2}" 2>"$work/complaint" && grep -q "$1" "$work/complaint"; }

cable
check 'the daemon starts' start 1 256
awk -v count=$count 'BEGIN {
  for (n = 0; n < count; n++) printf "route add %d.%d.%d.0/24 via 192.0.2.3\n", 16 + n / 65536, n / 256 % 256, n % 256
}' | ip -batch -
ip route add 16.0.0.0/8 dev uplink0
check 'an address selects the routes that cover it' \
  eventually lists 'map(.to) == ["16.0.0.0/8", "16.7.9.0/24"]' routes 16.7.9.1
check 'a prefix selects those within it' lists 'length == 256' routes 16.7.0.0/16
check 'an interface selects its own' lists 'map(.to) == ["16.0.0.0/8"]' routes 16.0.0.0/7 --interface uplink0
check 'neighbours take both' lists 'map(.address) == ["192.0.2.2"]' neighbours 192.0.2.2 --interface fabric0
check 'a bad prefix is refused' complains 'no address or prefix' routes 16.7
check 'and so is an unknown interface' complains 'use one of.*fabric0' neighbours --interface absent

before=$(peak_megabytes)
exec {held}>"$work/held" && flock "$held"
for _ in {1..10}; do stuck_client {held}>&- & done
check 'ten clients stop reading' eventually are_stuck 10
check 'status is answered meanwhile' shows status .version
check 'the table has every route' has_every_route small_ctl routes
check 'and so has the JSON' has_every_route small_ctl --json routes
check 'and the line on the socket' has_every_route raw_routes
# ASan keeps freed memory.
[[ ${ASAN_OPTIONS:-} ]] || check "the daemon's memory has hardly grown" test "$(peak_megabytes)" -lt $((before + 20))
exec {held}>&-
check 'it stops' stop
finish
