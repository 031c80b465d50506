# shellcheck shell=bash
# Sourced first by each test of this folder, which it runs again in a network namespace of its own.
# shellcheck disable=SC2317 # functions are called through `check`
set -uo pipefail
# Root needs no user namespace, in which newer kernels let no nftables rule change a packet.
namespaces=(--net)
((EUID == 0)) || namespaces+=(--map-root-user)
[[ ${IN_NAMESPACE:-} ]] || IN_NAMESPACE=1 exec unshare "${namespaces[@]}" "$0" "$@"
cd "$(dirname "$(readlink -f "$0")")/../.." || exit
build=${BUILD:-$PWD/build}
PATH=$build/app/daemon:$build/app/ctl:$PATH:/usr/sbin:/sbin
# shellcheck source=../tally.sh
. test/tally.sh
work=$(mktemp -d)
trap 'jobs -rp | xargs -r kill; wait; rm -rf "$work"' EXIT
export RUNTIME_DIRECTORY=$work
cpus=$(grep -oP 'Cpus_allowed_list:\s*\K.*' /proc/self/status)

ctl() { dpdk-ipoib-ctl --socket "$work/socket" "$@"; }
shows() { ctl --json "$1" | jq -en "input | ($2)" >/dev/null; }
reaches() { ping -n -c 1 -W 2 "$@" >/dev/null; }
not() { ! "$@"; }
# says PATTERN COMMAND...
says() { "${@:2}" 2>&1 | grep -E -- "$1" >/dev/null; }
dropped() { ctl --json drops | jq --arg name "$1" '[.[] | select(.reason == $name) | .packets] | add // 0'; }
eventually() {
  for _ in {1..400}; do
    "$@" 2>/dev/null && return
    sleep 0.05
  done
  return 1
}

# start WORKERS MEGABYTES [TOML]
start() {
  cat >"$work/gateway.toml" <<END
[[infiniband]]
name = "fabric0"
device = "soft0"
addresses = ["192.0.2.1/24"]
embedded_hosts = 2

[[ethernet]]
name = "uplink0"
device = "wire0"
addresses = ["198.51.100.1/24"]
${3:-}
END
  dpdk-ipoib --lcores "(0-$1)@($cpus)" --no-huge --no-pci -m "$2" -- \
    --config "$work/gateway.toml" --socket "$work/socket" 2>"$work/log" &
  daemon=$!
  eventually shows status 'all(.interfaces[]; .state == "up")' && eventually reaches 192.0.2.2 && return
  [[ -p $work/log ]] || cat "$work/log"
  return 1
}
stop() { kill "$daemon" && wait "$daemon"; }

# refuses PATTERN ARGUMENT...: the daemon fails, with one line that matches.
refuses() {
  local output
  ! output=$(dpdk-ipoib "${@:2}" 2>&1 >/dev/null) && [[ $output != *$'\n'* && $output =~ $1 ]] && return
  echo "$output"
  return 1
}

# Leaves in $! a process that holds a new network namespace.
new_namespace() {
  unshare --net sleep 3600 &
  eventually not test "/proc/$!/ns/net" -ef /proc/self/ns/net
}
# on PID COMMAND...
on() { nsenter --target "$1" --net "${@:2}"; }
on_peer() { on "${peer:?}" "$@"; }

# cable: wire0, for the daemon's uplink0, and its other end.
cable() {
  ip link add wire0 type veth peer name far
  ip link set far up
  sysctl -qw net.ipv4.conf.far.arp_ignore=1 # or it would claim the addresses of uplink0
}

ip link set lo up
