# shellcheck shell=bash
# The Debian packages in $LAB_OUT: installed by dpkg, and run by systemd under their own unit.
# Run it with NIC set.
# shellcheck source=vfio-lib.sh
. test/acceptance/vfio-lib.sh
# shellcheck source=systemd-lib.sh
. test/acceptance/systemd-lib.sh

captures_a_ping() {
  local pinger status
  ip netns exec a ping -n -i 0.3 198.51.100.2 >/dev/null &
  pinger=$!
  timeout 30 dpdk-ipoib-ctl capture --interface fabric0 --write /run/ping.pcap --count 1 icmp
  status=$?
  kill $pinger
  ((status == 0 && $(stat -c %s /run/ping.pcap) > 84))
}
# drop_in LINE...: for the service.
drop_in() {
  mkdir -p /run/units/dpdk-ipoib.service.d
  printf '%s\n' '[Service]' "$@" >/run/units/dpdk-ipoib.service.d/test.conf
  inside systemctl daemon-reload
}
has_its_index() { [[ $(index fabric0) == "$first_index" ]]; }
# What dpkg does, in a fraction of its time. The upgrade scenario has the real thing.
upgrade() {
  cp /usr/bin/dpdk-ipoib{,.new} && mv /usr/bin/dpdk-ipoib{.new,} &&
    inside /var/lib/dpkg/info/dpdk-ipoib.postinst configure 0.1.0
}
crash() { inside kill -KILL "$(property MainPID)"; }
udev_says() { says "$2" inside udevadm info "/sys/class/net/$1"; }

require 'the packages install' install_packages "$LAB_OUT"/*.deb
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

first_index=$(index fabric0) main=$(property MainPID)
check 'an upgrade says that the file is refused' says 'not restarted.*nonsense' upgrade
check 'and leaves the old program running' says deleted inside readlink "/proc/$(serving)/exe"
sed -i /nonsense/d $file
check 'with a good file' upgrade
check 'it runs the new one' says '^/usr/bin/dpdk-ipoib$' inside readlink "/proc/$(serving)/exe"
check 'under the same main process' is MainPID "$main"
check 'as confined' says '^Seccomp:.2' inside cat "/proc/$(serving)/status"
check 'on the same host interface' has_its_index
check 'by vhost-net again' has_open /dev/vhost-net
check 'traffic goes on' wait_for 20 reaches a 198.51.100.2
check 'also to the host' wait_for 10 reaches a 192.0.2.1
check 'systemctl reload still works' service reload

drop_in WatchdogSec=5
printf '[engine]\nhost_path = "tap"\n' | sed 's/^mtu = .*/share = true/' /run/gw.toml - >$file
require 'it restarts with TAP and a shared NIC' service restart
check 'systemctl restart keeps the host interface' has_its_index
check 'the unit lets it use BPF' says prog/xdp ip -n gw link show wire0
check 'AF_XDP' wait_for 40 cold a 198.51.100.2
check 'and TAP' wait_for 10 reaches a 192.0.2.1
inside kill -STOP "$(property MainPID)"
check 'the watchdog replaces a frozen daemon' wait_for 60 is NRestarts 1
check 'and traffic returns' wait_for 60 cold a 198.51.100.2
check 'on the same host interface' has_its_index

drop_in WatchdogSec=10 RestartSec=1h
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
check 'ctl restart hands the adapter over' ctl restart
check 'and traffic returns' wait_for 60 reaches a 198.51.100.2
sleep 11
check 'the new daemon feeds the watchdog' is SubState running

crash
check 'after a crash the service waits' wait_for 30 is SubState auto-restart
check 'with its host interface, which has no carrier' says NO-CARRIER ip -n gw link show fabric0
check 'stopping it then' service stop
check 'removes that' not ip -n gw link show fabric0

# Network managers, with a file that claims every TAP and VRF device.
drop_in Restart=no
mkdir -p /run/systemd/network
printf '[Match]\nKind=tun vrf\n[Network]\nConfigureWithoutCarrier=yes\nAddress=203.0.113.9/24\n' \
  >/run/systemd/network/10-all.network
inside /lib/systemd/systemd-udevd &>"$LAB_OUT/udevd.log" &
require 'udev starts' wait_for 60 inside udevadm control --ping
inside /lib/systemd/systemd-networkd &>"$LAB_OUT/networkd.log" &
{ pci_gateway && echo 'vrf = "red"'; } >$file
require 'the service starts beside it and networkd' service start
ip -n gw route add blackhole 10.8.0.0/16
ip -n gw rule add to 10.8.0.0/16 table 8
ip -n gw tuntap add other mode tap
check "networkd takes someone else's TAP" wait_for 60 says 203.0.113.9 ip -n gw address show other
check 'which udev has not marked' not udev_says other NM_UNMANAGED
for link in fabric0 red; do
  check "udev marks $link for NetworkManager" wait_for 30 udev_says $link NM_UNMANAGED=1
  check 'and applies no policy of its own' udev_says $link 'LINK_FILE=.*dpdk-ipoib.link'
  check 'networkd leaves it alone' wait_for 30 says STATE=unmanaged cat "/run/systemd/netif/links/$(index $link)"
done
check 'so the host answers' wait_for 20 cold a 192.0.2.1
check "networkd deletes nobody's route" says blackhole ip -n gw route
check 'or rule' says 10.8.0.0 ip -n gw rule
inside udevadm control --exit

crash
check 'a service that gives up' wait_for 30 is ActiveState failed
check 'keeps its host interface' ip -n gw link show fabric0
check 'until it is stopped' service stop
check 'which removes that' not ip -n gw link show fabric0
check 'and the VRF device' not ip -n gw link show red

require 'it starts again' service start
journal
check 'removing the package' inside dpkg --no-triggers --remove dpdk-ipoib
check 'stops the service' not ip -n gw link show fabric0
check 'and keeps the file' test -f $file

dpdk-testpmd -l 0-1 --no-pci --in-memory --vdev net_ipoib0,device=vib4 -- --forward-mode=icmpecho \
  --total-num-mbufs 8192 --stats-period 60 &>"$LAB_OUT/testpmd.log" &
check 'testpmd finds the installed driver unasked' wait_for 90 reaches a 192.0.2.77
