# shellcheck shell=bash
# The Debian packages in $LAB_OUT: installed by dpkg, and run by systemd under their own unit.
# Run it with NIC set.
# shellcheck source=vfio-lib.sh
. test/acceptance/vfio-lib.sh

# systemd as the first process of a container in the namespace gw. It knows only the units here.
boot() {
  local unit
  mkdir /run/units /sys/fs/cgroup/command/container
  for unit in systemd-journald.{service,socket} modprobe@.service dpdk-ipoib.service; do
    ln -s "/lib/systemd/system/$unit" /run/units
  done
  printf '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n' >/run/units/sysinit.target
  (
    echo 0 >/sys/fs/cgroup/command/container/cgroup.procs
    exec ip netns exec gw unshare --pid --fork --cgroup --mount-proc sh -c 'mount -t cgroup2 cgroup /sys/fs/cgroup &&
      exec env -i container=lab SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/none \
        /lib/systemd/systemd --unit=sysinit.target'
  ) &>"$LAB_OUT/systemd.log" &
  container=$!
  wait_for 60 inside systemctl is-active systemd-journald
}
inside() { nsenter --all --target "$(pgrep -P "$container")" "$@"; }
property() { inside systemctl show --value --property "$1" dpdk-ipoib; }
is() { says "^$2\$" property "$1"; }
has_open() { says "$1" inside ls -l "/proc/$(property MainPID)/fd"; }
journal() { inside journalctl --unit dpdk-ipoib --no-pager --output short-monotonic >"$LAB_OUT/gw.log"; }
service() { inside systemctl "$1" dpdk-ipoib || { journal && tail "$LAB_OUT/gw.log" && false; }; }
ctl() { dpdk-ipoib-ctl "$@"; }
captures_a_ping() {
  local pinger status
  ip netns exec a ping -n -i 0.3 198.51.100.2 >/dev/null &
  pinger=$!
  timeout 30 dpdk-ipoib-ctl capture --interface fabric0 --write /run/ping.pcap --count 1 icmp
  status=$?
  kill $pinger
  ((status == 0 && $(stat -c %s /run/ping.pcap) > 84))
}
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
require 'the packages install' inside dpkg --no-triggers --install "$LAB_OUT"/*.deb
check 'which starts nothing' is ActiveState inactive
check 'and enables nothing' not test -L /etc/systemd/system/multi-user.target.wants/dpdk-ipoib.service

sysctl -qw vm.nr_hugepages=512
modprobe vfio_pci
check 'the service starts on the file as installed' service start
check 'which names only the embedded fabric' json_is '[.interfaces[].device] == ["soft0/1"]' status
check 'it stops' service stop

# shellcheck source=gateway.sh
. test/acceptance/gateway.sh

check 'the unit lets it use hugepages' not grep -E 'HugePages_Free: +512' /proc/meminfo
check 'vhost-net' has_open /dev/vhost-net
check 'and vfio' has_open /dev/vfio/vfio
check 'it sets the sysctls of its interfaces' says '^1$' on gw sysctl -n net.ipv4.conf.fabric0.promote_secondaries
check 'its metrics are served' says '^HTTP/1.. 200' on gw socat -t 10 - TCP:127.0.0.1:9917,shut-none <<<$'GET /metrics HTTP/1.0\r\n\r'
check 'doctor finds nothing that stops traffic' ctl doctor
check 'a capture, with its filter, runs' captures_a_ping
check 'it has never been restarted' is NRestarts 0
printf '[[route]]\nto = "203.0.113.0/24"\nvia = "198.51.100.2"\n' >>$file
check 'systemctl reload applies the file' service reload
check 'so Linux has the new route' says 203.0.113.0 ip -n gw route
echo 'nonsense = 1' >>$file
check 'a refused file fails the reload' not service reload
check 'and traffic goes on' reaches a 198.51.100.2

mkdir /run/units/dpdk-ipoib.service.d
printf '[Service]\nWatchdogSec=5\n' >/run/units/dpdk-ipoib.service.d/impatient.conf
inside systemctl daemon-reload
printf '[engine]\nhost_path = "tap"\n' | sed 's/^mtu = .*/share = true/' /run/gw.toml - >$file
require 'it restarts with TAP and a shared NIC' service restart
check 'the unit lets it use BPF' says prog/xdp ip -n gw link show wire0
check 'AF_XDP' wait_for 40 cold a 198.51.100.2
check 'and TAP' wait_for 10 reaches a 192.0.2.1
inside kill -STOP "$(property MainPID)"
check 'the watchdog replaces a frozen daemon' wait_for 60 is NRestarts 1
check 'and traffic returns' wait_for 60 cold a 198.51.100.2

require 'vfio takes one adapter' nic_for_dpdk 0
require 'and a second' nic_for_dpdk 1
pci_gateway "$(nic_address 0)" >$file
require 'the service restarts on the first' service restart
daemon=$(pgrep -x dpdk-ipoib)
check 'which it holds' holds "$daemon" 0
check 'it leaves the second alone' not holds "$daemon" 1
ip -n gw link set wire0 netns $$
require 'so Linux can have that' cable_to_host_e
ip -n e neighbour flush all
check 'traffic crosses the PCI adapter' wait_for 60 cold a 198.51.100.2
check 'TCP does' stream e b 2001:db8:1::3

journal
check 'removing the package' inside dpkg --no-triggers --remove dpdk-ipoib
check 'stops the service' not ip -n gw link show fabric0
check 'and keeps the file' test -f $file

dpdk-testpmd -l 0-1 --no-pci --in-memory --vdev net_ipoib0,device=vib4 -- --forward-mode=icmpecho \
  --total-num-mbufs 8192 --stats-period 60 &>"$LAB_OUT/testpmd.log" &
check 'testpmd finds the installed driver unasked' wait_for 90 reaches a 192.0.2.77
