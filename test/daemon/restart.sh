#!/usr/bin/env bash
# `dpdk-ipoib-ctl restart`, and what outlives a daemon. test/bench/restart times the pause.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"
cable

# The daemon is started by a link, which each upgrade replaces.
built=$(readlink -f "$build/app/daemon/dpdk-ipoib")
installed=$work/bin/dpdk-ipoib
mkdir "$work/bin" && ln -s "$built" "$installed"
PATH=$work/bin:$PATH
# install_script LINE
install_script() { rm -f "$installed" && printf '#!/bin/bash\n%s\n' "$1" >"$installed" && chmod +x "$installed"; }

children() { pgrep --parent "$1"; }
serving() { children "$daemon" || echo "$daemon"; }
has_one_child() { [[ $(children "$daemon") =~ ^[0-9]+$ ]]; }
runs() { [[ $(readlink "/proc/$1/exe") == "$2" ]]; }
has_ended() { ! grep -qsE '^State:\s+[^Z]' "/proc/$1/status"; }
restarts() { ctl --json restart | jq -e --arg path "$installed" '.restarted == $path' >/dev/null; }
# is_refused PATTERN: ctl says why, and the same daemon goes on.
is_refused() {
  local said before
  before=$(serving)
  ! said=$(ctl restart 2>&1) && [[ $said =~ $1 && $(serving) == "$before" ]] && eventually reaches 192.0.2.2 && return
  echo "$said"
  return 1
}
# What others have hung on the host interfaces, and their indexes.
hang_things() {
  ip address add 203.0.113.1/24 dev fabric0 && ip route add 10.1.0.0/16 via 192.0.2.3 &&
    sysctl -qw net.ipv4.conf.uplink0.log_martians=1 && things >"$work/things"
}
things() {
  ip -json address | jq -c '.[] | [.ifindex, .ifname, .address, .addr_info[].local]'
  ip -json route | jq -c '.[] | [.dst, .gateway, .dev]'
  sysctl net.ipv4.conf.uplink0.log_martians
}
things_stay() { things | diff "$work/things" -; }
has_no_carrier() { ip link show fabric0 | grep -q NO-CARRIER && ip link show uplink0 | grep -q NO-CARRIER; }
nothing_is_left() { ! { ip -o link | grep -E 'fabric0|uplink0' || tc qdisc show dev wire0 | grep clsact || find "$work" -type s | grep .; }; }
ends_with() { wait "$daemon" 2>/dev/null; (($? == $1)); }
scrape() { curl -fsS --noproxy '*' --max-time 20 http://127.0.0.1:9917/metrics; }
descriptors() { find "/proc/$(serving)/fd" -mindepth 1 | wc -l; }
has_at_most() { (($(descriptors) <= $1)); }
clean_up() { "$built" --socket "${1:-$work/socket}" --clean-up; }

check 'it starts' start 1 256
eventually not eval 'ip address | grep -q tentative'
hang_things
ip monitor link >"$work/links" &
monitor=$!
cp "$built" "$work/second" && ln -sf "$work/second" "$installed"
check 'a restart' restarts
check 'runs what is installed now' runs "$(serving)" "$work/second"
check 'and so does the first process' eventually runs "$daemon" "$work/second"
check 'it knows its neighbours without asking' shows neighbours 'any(.[]; .address == "192.0.2.2")'
check 'traffic goes on' eventually reaches 192.0.2.2
check 'what others added stays' things_stay
check 'and is in use' eventually shows routes 'any(.[]; .to == "10.1.0.0/16")'
check 'telemetry keeps its name' test "$(ls "$work/dpdk/rte")" = dpdk_telemetry.v2

at_first=$(descriptors)
ln -sf "$built" "$installed"
ctl drain >/dev/null
check 'a second restart' restarts
check 'keeps a drain' shows status .draining
ctl resume >/dev/null
check 'and leaves one daemon' eventually has_one_child
check 'with no more descriptors' eventually has_at_most "$at_first"
check 'and no old program in use' eventually runs "$daemon" "$built"
kill $monitor && wait $monitor
check 'no carrier has dropped' not grep -vE 'LOWER_UP|^ ' "$work/links"

# The new program starts only when told, so that the rest is surely behind it.
mkfifo "$work/go"
install_script "touch $work/began; read -r <$work/go; exec $built \"\$@\""
restarts &
restarter=$!
eventually test -e "$work/began"
check 'while the new program starts, the old one serves' eval 'reaches 192.0.2.2 && shows status . && scrape >/dev/null'
ctl reload >/dev/null &
reloader=$!
(until [[ -e $work/done ]]; do ctl status >/dev/null || exit; done) &
asker=$!
sleep 0.2
echo >"$work/go"
check 'the restart ends' wait $restarter
touch "$work/done"
check 'a reload that waited for it is answered' wait $reloader
check 'and so is every other client' wait $asker
check 'metrics are served' eval 'scrape >/dev/null'

rm "$installed"
check 'a missing program is refused' is_refused 'cannot run .*No such file'
touch "$installed"
check 'so is one that is not executable' is_refused 'Permission denied'
rm "$installed" && LC_ALL=C sed 's/libmnl\.so/libmnX.so/' "$built" >"$installed" && chmod +x "$installed"
check 'one that lacks a library' is_refused 'status 127.*libmnX'
install_script 'ulimit -c 0; kill -SEGV $$'
check 'one that crashes' is_refused 'Segmentation fault'
install_script 'exit 0'
check 'and one that just exits' is_refused 'exited with status 0'
ln -sf "$built" "$installed"
cp "$work/gateway.toml" "$work/good.toml"
echo 'nonsense = 1' >>"$work/gateway.toml"
check 'a bad file is refused' is_refused 'gateway.toml:.*nonsense'
sed s/wire0/absent0/ "$work/good.toml" >"$work/gateway.toml"
check 'so is a mistyped device' is_refused absent0
cp "$work/good.toml" "$work/gateway.toml"
# With so little memory it gets as far as making its pools.
install_script "exec $built \"\${@/#256/16}\""
for n in {0..9999}; do echo "route add 16.$((n / 256)).$((n % 256)).0/24 via 192.0.2.3"; done >"$work/routes"
ip -batch "$work/routes"
eventually eval 'ctl routes 16.39.15.0/24 | grep -q 192.0.2.3'
ctl --json routes | { head -c 1 >"$work/listed" && read -r <"$work/go" && cat >/dev/null; } &
lister=$!
eventually test -s "$work/listed"
check 'a program that fails in taking over gives the devices back' is_refused 'too little memory'
echo >"$work/go"
wait $lister
check 'and a listing that was open does no harm' shows status .
ip route flush root 16.0.0.0/8
check 'with all that others added' things_stay
check 'the metrics' eval 'scrape >/dev/null'
check 'and telemetry' test "$(ls "$work/dpdk/rte")" = dpdk_telemetry.v2
ln -sf "$built" "$installed"
check 'a restart after all that' restarts

printf '[[route]]\nto = "10.2.0.0/16"\nvia = "192.0.2.2"\n' >>"$work/gateway.toml"
kill -HUP "$daemon"
check 'the first process passes on SIGHUP' eventually eval 'ip route | grep -q 10.2.0.0'
check '--clean-up refuses a daemon that runs' refuses 'is listening' --socket "$work/socket" --clean-up
last=$(serving)
kill -KILL "$daemon" && ends_with 137
check 'killing it kills the daemon' eventually has_ended "$last"
check 'whose interfaces lose their carrier' eventually has_no_carrier
check 'a start that fails' refuses 'too little memory' --lcores "0@($cpus)" --no-huge --no-pci -m 16 -- \
  --config "$work/gateway.toml" --socket "$work/socket"
check 'and then one that does not' start 1 256
check 'adopt them, less the route that the file no longer has' things_stay

kill -USR2 "$daemon"
check 'SIGUSR2 stops it' ends_with 0
check 'and leaves them too' has_no_carrier
check 'one lcore adopts them' start 0 256
check 'and restarts' restarts
check 'as they were' things_stay
kill -KILL "$(serving)"
check 'the first process ends as the daemon does' ends_with 137
check "another socket's --clean-up" clean_up "$work/other"
check 'leaves them' has_no_carrier
check 'its own' clean_up
rm "$work"/dpdk/rte/dpdk_telemetry.v2 # DPDK's own, which its next start replaces
check 'leaves nothing' nothing_is_left

# Two processes cannot both have a device that EAL's options name.
install_script "exec $built --vdev net_null0 \"\$@\""
check 'it starts with --vdev' start 1 256
eventually not eval 'ip address | grep -q tentative'
hang_things
echo 'nonsense = 1' >>"$work/gateway.toml"
check 'and still refuses a bad file' is_refused nonsense
cp "$work/good.toml" "$work/gateway.toml"
printf '[metrics]\naddress = "203.0.113.99"\nport = 9917\n' >>"$work/gateway.toml"
check 'and a metrics address that the host lacks' is_refused 203.0.113.99
cp "$work/good.toml" "$work/gateway.toml"
check 'it restarts' eval 'ctl restart >/dev/null'
check 'in the same process' not children "$daemon"
check 'with traffic' eventually reaches 192.0.2.2
check 'and all that others added' things_stay
check 'it stops' stop
check 'and leaves nothing' nothing_is_left

ln -sf "$built" "$installed"
# More descriptors than one message of a Unix socket can carry.
vlans=$(for n in {1..248}; do printf '[[ethernet]]\nname = "eth%d"\ndevice = "wire0"\nvlan = %d\n' "$n" "$n"; done)
check 'it starts with 250 interfaces' start 1 256 "$vlans"
check 'and restarts' restarts
check 'with all their carriers' not eval 'ip link | grep NO-CARRIER'
check 'SIGTERM stops a restarted daemon' stop
check 'which leaves nothing' nothing_is_left
finish
