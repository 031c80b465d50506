# shellcheck shell=bash
# The main job again, with our own TAP port in place of virtio-user.
export CONFIG=$'[engine]\nhost_path = "tap"'
# shellcheck source=gateway.sh
. "$LAB/../acceptance/gateway.sh"
check 'the host interfaces are TAP ports' json_is 'all(.interfaces[]; .host == "tap")' status

check 'SIGTERM ends it with 0' gateway_stop
check 'its host interfaces are gone' not says 'fabric0|uplink0' ip -n gw link
ip -n gw address add 198.51.100.7/24 dev wire0
check 'the kernel has the Ethernet interface back' wait_for 10 reaches e 198.51.100.7
