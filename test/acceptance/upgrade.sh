# shellcheck shell=bash
# An upgrade from the first published package, in $LAB_OUT/old, to that in $LAB_OUT.
# shellcheck source=systemd-lib.sh
. test/acceptance/systemd-lib.sh

require 'the old package installs' install_packages "$LAB_OUT"/old/dpdk-ipoib_*.deb
sysctl -qw vm.nr_hugepages=512
more=$'[[route]]\nto = "203.0.113.0/24"\nvia = "198.51.100.2"\n[[rule]]\nname = "all"\naction = "count"'
fabric_up hcas=6
require 'the subnet comes up' sm_start 0
require 'the Linux hosts come up' hosts_up
CONFIG=$more require 'the old service starts' gateway_start
require 'traffic crosses it' wait_for 40 reaches a 198.51.100.2
check 'it has no restart' not says restart ctl --help

require 'the new package installs over it' install_packages "$LAB_OUT"/dpdk-ipoib_*.deb
check 'and keeps the file' cmp /run/gw.toml $file
check 'the service runs the new program' says '^/usr/bin/dpdk-ipoib$' inside readlink "/proc/$(serving)/exe"
check 'traffic crosses that' wait_for 40 reaches a 198.51.100.2
check 'by IPv6 too' wait_for 20 reaches a 2001:db8:2::2
check "with the file's route" says 203.0.113.0 ip -n gw route
check 'and its rule' says all ctl rules

first_index=$(index fabric0) main=$(property MainPID)
require 'the next upgrade' install_packages "$LAB_OUT"/dpdk-ipoib_*.deb
check 'runs the new program' says '^/usr/bin/dpdk-ipoib$' inside readlink "/proc/$(serving)/exe"
check 'under the same main process' is MainPID "$main"
check 'on the same host interface' test "$(index fabric0)" = "$first_index"
check 'with traffic' wait_for 20 reaches a 198.51.100.2
check 'the service stops' service stop
check 'and the host interface goes' not ip -n gw link show fabric0
journal
