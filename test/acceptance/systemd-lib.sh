# shellcheck shell=bash
# For scenarios that install the packages, and run the daemon under its own unit.

# systemd as the first process of a container in the namespace gw. It knows only the units here.
boot() {
  local unit
  mkdir /run/units /sys/fs/cgroup/command/container
  for unit in systemd-journald.{service,socket} modprobe@.service dpdk-ipoib{,-clean-up}.service; do
    ln -s "/lib/systemd/system/$unit" /run/units
  done
  printf '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n' >/run/units/sysinit.target
  (
    echo 0 >/sys/fs/cgroup/command/container/cgroup.procs
    exec ip netns exec gw unshare --pid --fork --cgroup --mount-proc sh -c 'mount -t cgroup2 cgroup /sys/fs/cgroup &&
      exec env -i container=lab SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/none \
        /lib/systemd/systemd --unit=sysinit.target'
  ) &>"$LAB_OUT/systemd.log" &
  wait_for 60 pgrep --parent $!
  systemd=$(pgrep --parent $!)
  wait_for 60 inside systemctl is-active systemd-journald
}
inside() { nsenter --all --target "$systemd" "$@"; }
property() { inside systemctl show --value --property "$1" dpdk-ipoib; }
is() { says "^$2\$" property "$1"; }
# The PID, inside, of the process that serves. After `ctl restart` it is the main process's child.
serving() { inside pgrep --newest --exact dpdk-ipoib; }
has_open() { says "$1" inside ls -l "/proc/$(serving)/fd"; }
install_packages() { inside dpkg --no-triggers --force-confold --install "$@"; }
index() { on gw cat "/sys/class/net/$1/ifindex"; }
journal() { inside journalctl --unit dpdk-ipoib --no-pager --output short-monotonic >"$LAB_OUT/gw.log"; }
service() { inside systemctl "$1" dpdk-ipoib || { journal && tail "$LAB_OUT/gw.log" && false; }; }
ctl() { dpdk-ipoib-ctl "$@"; }
file=/etc/dpdk-ipoib/dpdk-ipoib.toml

# For the gateway scenario: as the README has it.
run_daemon() {
  ip link set wire0 netns gw up
  cp /run/gw.toml $file && service restart
}

gateway_namespace gw
on gw sysctl -qw net.ipv6.conf.default.accept_dad=0
rm -f /usr/sbin/policy-rc.d # of a container image, where it would hide a package that starts itself
require 'systemd boots' boot
