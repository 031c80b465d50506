#!/usr/bin/env bash
# Reload and repair, against the real kernel. test/reconcile does the same at random.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"

file=$work/gateway.toml
route() { printf '[[route]]\nto = "%s"\nvia = "%s"\n%s\n' "$@"; }
reload() { ctl reload >/dev/null; }
index() { ip -o link show "$1" | cut -d: -f1; }
has() { ip "${@:2}" | grep -q -- "$1"; }
lacks() { ! has "$@"; }
goes_by() { shows routes "any(.[]; .to == \"$1\" and .via == [\"$2\"])"; }
drifts() { shows doctor "any(.[]; .name == \"drift\" and (.evidence | test(\"$1\")))"; }
is_true_to_file() { shows doctor 'all(.[]; .name != "drift")'; }
set +o pipefail # doctor fails when it finds an error

cable
check 'it starts' start 1 256 "$(route default 198.51.100.2 '')"
ip address add 198.51.100.254/24 dev uplink0
ip route add 10.0.0.0/8 via 198.51.100.2
uplink=$(index uplink0)
others_stay() { [[ $(index uplink0) == "$uplink" ]] && has 100.254 address show uplink0 && has 10.0.0.0/8 route; }

cp "$file" "$work/good.toml"
for mistake in 's/"wire0"/"wire9"/' 's/"uplink0"/"far"/' 's/"soft0"/"mlx5_9"/' '$ a [[ethernet]]\nname = "x"\ndevice = "net_none0"'; do
  sed "$mistake" "$work/good.toml" >"$file"
  check "refused: $mistake" eval '! reload 2>/dev/null'
  check 'and nothing has changed' eval 'others_stay && is_true_to_file && reaches 192.0.2.2'
done

sed 's|198.51.100.1/24"|198.51.100.9/24", "2001:db8:2::1/64"|' "$work/good.toml" >"$file"
{ route 2001:db8:9::/48 2001:db8:2::3 'metric = 1' && route 2001:db8:9::/48 2001:db8:2::2 ''; } >>"$file"
ip link add wire1 type veth peer name far1
ip link set far1 up
sed -i s/wire0/wire1/ "$file"
check 'another address and device' reload
check 'keep the interface, and what others added' others_stay
check 'which the engine follows at once' eval 'goes_by 10.0.0.0/8 198.51.100.2 && goes_by 0.0.0.0/0 198.51.100.2'
check 'IPv6 metric 0 comes first' goes_by 2001:db8:9::/48 2001:db8:2::2
cp "$file" "$work/before.toml"
printf '[[ethernet]]\nname = "side"\ndevice = "wire1"\nvlan = 9\nhost = false\naddresses = ["2001:db8:3::1/64"]\n' >>"$file"
{ route 2001:db8:8::/48 2001:db8:3::2 'metric = 1' && route 2001:db8:8::/48 2001:db8:2::2 ''; } >>"$file"
check 'also before a route that only the engine has' eval 'reload && goes_by 2001:db8:8::/48 2001:db8:2::2'
cp "$work/before.toml" "$file"
check 'which goes again' reload

ip address flush dev uplink0
check 'doctor names a stripped address' eventually drifts 'lacks the address 198.51.100.9/24'
check 'and a lost route' drifts 'route to 0.0.0.0/0 is missing'
ip link set uplink0 down
check 'a reload is taken while the link is down' reload
check 'and restores it all' eval 'is_true_to_file && has ,UP link show uplink0 && goes_by 0.0.0.0/0 198.51.100.2'

ip address del 192.0.2.1/24 dev fabric0
ip link set uplink0 mtu 1200
ip link set uplink0 mtu 1500
check 'IPv6 comes back with the MTU' eventually goes_by 2001:db8:9::/48 2001:db8:2::2
ip link delete uplink0
check 'a deleted host interface comes back' eventually has 'default via 198.51.100.2 dev uplink0' route
check 'with its carrier' eventually has 'state UP' link show uplink0
check 'but not what was removed by hand' eventually drifts 'lacks the address 192.0.2.1/24'

sed -i 's|192.0.2.1/24|192.0.2.100/24|' "$file"
check 'the embedded hosts follow the file' eval 'reload && eventually reaches 192.0.2.101'

printf '[[route]]\nto = "10.9.0.0/16"\ntype = "blackhole"\n[[ethernet]]\nname = "v5"\ndevice = "wire1"\nvlan = 5\n' >>"$file"
reload
ip route add 172.16.0.0/12 via 198.51.100.2
uplink=$(index uplink0)
kill -KILL "$daemon"
wait "$daemon" 2>/dev/null
check 'after a crash the interfaces stay, with no carrier' eventually has NO-CARRIER link show uplink0
check 'the next daemon has another file' start 1 256
is_adopted() { [[ $(index uplink0) == "$uplink" ]] && goes_by 172.16.0.0/12 198.51.100.2; }
check 'and adopts them' is_adopted
check 'without what the file no longer has' eval 'lacks v5 link && lacks "proto 73" route && lacks 100.9/ address'
check 'it stops' stop
check 'and leaves nothing' lacks dpdk-ipoib link
finish
