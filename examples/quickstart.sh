#!/usr/bin/env bash
# Builds dpdk-ipoib, and runs it as a gateway between the embedded InfiniBand fabric and an Ethernet
# host. It needs no hardware or hugepages, and all its networking is in namespaces of its own.
#
#   embedded hosts 192.0.2.2-5 -- fabric0 [dpdk-ipoib] uplink0 -- 198.51.100.2
set -euo pipefail
script=$(readlink -f "$0")
cd "$(dirname "$script")/.."
PATH=$PWD/build/app/daemon:$PWD/build/app/ctl:$PATH:/usr/sbin:/sbin

if [[ ${1:-} != --in-namespace ]]; then
  test/install-packages.sh build
  [[ -e build/build.ninja ]] || meson setup build --native-file packaging/unity.ini >/dev/null
  ninja -C build -j "$(nproc)" app/daemon/dpdk-ipoib app/ctl/dpdk-ipoib-ctl
  exec unshare --map-root-user --net "$script" --in-namespace
fi

work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
export RUNTIME_DIRECTORY=$work # for DPDK's own files

# eventually COMMAND...
eventually() {
  for _ in {1..100}; do
    if "$@" &>/dev/null; then return; fi
    sleep 0.1
  done
  "$@"
}
on_ethernet() { nsenter --target "$ethernet_host" --net "$@"; }
is_apart() { [[ $(readlink "/proc/$1/ns/net") != "$(readlink /proc/self/ns/net)" ]]; }
ctl() { dpdk-ipoib-ctl --socket "$work/socket" "$@"; }
is_up() { [[ $(ip -o link show | grep -cE '(fabric0|uplink0):.*LOWER_UP') == 2 ]]; }
heading() { printf '\n== %s\n' "$1"; }

unshare --net sleep infinity &
ethernet_host=$!
eventually is_apart $ethernet_host
ip link set lo up
ip link add wire0 type veth peer name eth0 netns $ethernet_host
on_ethernet ip -batch - <<END
link set eth0 up
address add 198.51.100.2/24 dev eth0
address add 2001:db8:2::2/64 dev eth0 nodad
route add default via 198.51.100.1
route add default via 2001:db8:2::1
END

cat >"$work/gateway.toml" <<END
[[infiniband]]
name = "fabric0"
device = "soft0"
addresses = ["192.0.2.1/24", "2001:db8:1::1/64"]
embedded_hosts = 4

[[ethernet]]
name = "uplink0"
device = "wire0"
addresses = ["198.51.100.1/24", "2001:db8:2::1/64"]
END

heading 'Starting the daemon'
cpu=$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)
dpdk-ipoib --lcores "0@$cpu" --no-huge --no-pci -m 256 -- --config "$work/gateway.toml" --socket "$work/socket" &
daemon=$!
eventually is_up

heading 'Ethernet to InfiniBand and back, by IPv4 and IPv6'
on_ethernet ping -n -c 3 -i 0.2 -w 5 192.0.2.2
on_ethernet ping -n -c 3 -i 0.2 -w 5 2001:db8:1::3
heading "The gateway's own host to InfiniBand, at the full MTU"
ping -n -c 1 -w 5 -M 'do' -s 2016 192.0.2.4

heading 'Joined' && ctl groups
heading 'Resolved' && ctl neighbours && echo && ctl paths
heading 'Forwarded' && ctl status
heading 'Dropped' && ctl drops

heading 'Stopping the daemon'
kill $daemon
wait $daemon
echo 'The gateway passed traffic both ways.'
