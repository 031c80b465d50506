#!/usr/bin/env bash
# Starting, stopping, reports, metrics, and following the kernel.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"

# Of one core, over two seconds.
busiest_thread_percent() {
  local before
  before=$(cat "/proc/$daemon"/task/*/schedstat)
  sleep 2
  paste <(echo "$before") <(cat "/proc/$daemon"/task/*/schedstat) |
    awk '$4 - $1 > most { most = $4 - $1 } END { printf "%d\n", most / 2e7 }'
}

# takes_effect IP_COMMAND REPORT JQ_TEST: the first look, 100 ms later, shows it.
takes_effect() { ip -batch - <<<"$1" && sleep 0.1 && shows "$2" "$3"; }

scrape() { curl -fsS --noproxy '*' --max-time 20 "http://127.0.0.1:${1:-9917}/metrics"; }
scrapes() { scrape "${@:2}" | grep "$1" >/dev/null; }
# telemetry COMMAND JQ_TEST
telemetry() {
  printf %s "$1" | socat -t 5 - "UNIX-CONNECT:$work/dpdk/rte/dpdk_telemetry.v2,type=5" |
    jq -es ".[1][] | $2" >/dev/null
}
watches() { ctl --json status --watch --count 1 | jq -en "input | ($1)" >/dev/null; }
dashboard_queries() {
  jq '{groups: [{name: "panels", rules: [.panels[].targets[] |
        {record: "panel:query", labels: {legend: .legendFormat, of: (.expr | @base64)},
         expr: (.expr | gsub("[$]__rate_interval"; "1m"))}]}]}' config/grafana-dashboard.json
}

check 'the example alerts are well formed' test/promtool check rules config/alerts.yml
check 'and fire when they should' test/promtool test rules test/unit/operator/alerts_test.yml
dashboard_queries >"$work/panels.yml"
check "the dashboard's queries are well formed" test/promtool check rules "$work/panels.yml"

cable

printf '[[infiniband]]\nname = "a"\npkye = 1\n' >"$work/bad.toml"
check 'an unknown key' refuses 'bad.toml:3: .*pkye.*pkey' -- --config "$work/bad.toml"
check 'a missing file' refuses 'absent.toml' --check --config "$work/absent.toml"
check 'an lcore that is no CPU' refuses 'DPDK cannot start.*lcore' -l 100 --no-huge
check '--check takes a good file' dpdk-ipoib --check --config config/gateway.toml

check 'seven workers start in 768 MB' start 7 768 $'[[rule]]\nname = "all"\naction = "count"'
check 'idle workers take under 5% of a core' test "$(busiest_thread_percent)" -lt 5
check 'a second daemon is refused the socket' \
  refuses 'socket' --lcores "0@($cpus)" --no-huge --no-pci -m 64 -- --socket "$work/socket"
for report in status neighbours paths groups routes drops workers connections services rules doctor; do
  check "ctl $report" eval "ctl $report >/dev/null && shows $report ."
done
check 'the metrics have the interfaces' scrapes '^ipoib_interface_up{interface="fabric0"} 1$'
check 'and pass promtool' eval 'scrape | test/promtool check metrics'
check 'telemetry lists them' telemetry /ipoib/list 'index("ipoib_interface_up")'
check 'and has their values' telemetry /ipoib/metric,ipoib_interface_mtu_bytes \
  'any(.[]; . == {interface: "fabric0", value: 2044})'
check 'a page at a time' telemetry /ipoib/metric,ipoib_dropped_packets_total,24 '.next == 48 and .["24"].reason'
check 'but not what is no metric' telemetry /ipoib/metric,nonsense '. == null'
ping -n -q -i 0.01 -w 3 192.0.2.2 >/dev/null &
check 'status --watch shows a rate' watches '.interfaces[0].rx_pps | . > 5 and . < 500'
wait $!
check 'and that it has ended' watches '.interfaces[0].rx_pps < 5 and (.workers | length) == 7'
printf '[[infiniband]]\nname = "second"\ndevice = "soft0"\nhost = false\n' >"$work/second.toml"
second=(--lcores "0@($cpus)" --no-huge --no-pci -m 256 --no-telemetry -- --config "$work/second.toml" --socket "$work/second")
dpdk-ipoib "${second[@]}" 2>"$work/second.log" &
check 'a second daemon runs without the default metrics port' eventually grep -q 'second: up' "$work/second.log"
kill $! && wait $!
check 'and says so once' test "$(grep -c 'metrics.*taken' "$work/second.log")" = 1
printf '[metrics]\nport = 9917\n' >>"$work/second.toml"
check 'but not if its file names that port' refuses '127.0.0.1:9917, which is taken' "${second[@]}"
printf '[metrics]\naddress = "0.0.0.0"\n' >>"$work/gateway.toml"
check 'a reload widens the metrics address' eval 'ctl reload >/dev/null && ss -ltn | grep -q 0.0.0.0:9917'
check 'which is served' scrapes ^ipoib_build_info
check 'a new address' takes_effect 'address add 203.0.113.1/24 dev fabric0' \
  status '.interfaces[0].addresses | index("203.0.113.1/24")'
check 'a new route' takes_effect 'route add 10.0.0.0/8 via 192.0.2.3' \
  routes 'any(.[]; .to == "10.0.0.0/8" and .via == ["192.0.2.3"])'
check 'a deleted route' takes_effect 'route delete 10.0.0.0/8' routes 'all(.[]; .to != "10.0.0.0/8")'
check 'a new group' takes_effect 'address add 239.1.2.3/32 dev fabric0 autojoin' \
  groups 'any(.[]; .mgid == "ff12:401b:ffff::f01:203" and .state == "joined")'
check 'a lower MTU' takes_effect 'link set fabric0 mtu 1400' status '.interfaces[0].mtu == 1400'
check 'an interface set down' takes_effect 'link set fabric0 down' status '.interfaces[0].state == "down"'
ip link set fabric0 up
check 'and up again' eventually reaches 192.0.2.3
check 'SIGTERM' stop
check 'nothing is left' test -z "$(ip -o link | grep -E 'fabric0|uplink0'; tc qdisc show dev wire0 | grep clsact; find "$work" -type s)"

# The server's own default route, on a network that is not the engine's.
ip address add 203.0.113.130/25 dev far
ip route add default via 203.0.113.129
check 'a default route beside that of the host' start 1 256 $'[[route]]\nto = "default"\nvia = "192.0.2.3"'
check 'is the one for transit traffic' shows routes 'any(.[]; .to == "0.0.0.0/0" and .via == ["192.0.2.3"])'
check 'while the host keeps its own' eval 'ip route show default | grep -q far'

for ((n = 0; n < 100000; n++)); do
  echo "route add $((16 + n / 65536)).$((n / 256 % 256)).$((n % 256)).0/24 via 192.0.2.3"
done >"$work/routes"
ping -n -q -i 0.01 -c 300 -W 2 192.0.2.2 >"$work/pings" &
pinger=$!
began=${EPOCHREALTIME/./}
ip -batch "$work/routes"
ip address add 203.0.113.1/25 dev fabric0 # netlink keeps its order, so this shows last
eventually shows status '.interfaces[0].addresses | index("203.0.113.1/25")'
echo "100,000 routes took $(((${EPOCHREALTIME/./} - began) / 1000)) ms"
wait $pinger
check '100,000 routes load' shows routes 'map(select(.via == ["192.0.2.3"])) | length == 100001'
check 'with no loss meanwhile' grep -q ' 0% packet loss' "$work/pings"
stop

tenants=$(for n in {1..64}; do
  printf '[[infiniband]]\nname = "ib%d"\ndevice = "soft0"\npkey = %#x\naddresses = ["10.%d.0.1/24"]\n' "$n" "$n" "$n"
  printf 'embedded_hosts = 1\n[[ethernet]]\nname = "eth%d"\ndevice = "wire0"\nvlan = %d\n' "$n" "$n"
done)
check '64 partitions and VLANs with host interfaces start in 768 MB' start 7 768 "$tenants"
each_answers() { for n in {1..64}; do reaches "10.$n.0.2" || return; done; }
check 'and each passes traffic' each_answers
check 'they stop' stop

socat -u "UNIX-RECV:$work/notify" - >"$work/notices" &
listener=$!
notices() { grep -oE '(READY|RELOADING|STOPPING)=1' "$work/notices" | xargs; }
feeds() { grep -o WATCHDOG=1 "$work/notices" | wc -l; }
fed_over() { (($(feeds) > $1)); }
eventually test -S "$work/notify"
NOTIFY_SOCKET=$work/notify WATCHDOG_USEC=200000 check 'it starts under a service manager' start 1 256
check 'and feeds its watchdog' eventually fed_over 5
ctl reload >/dev/null
echo nonsense >>"$work/gateway.toml"
ctl reload 2>/dev/null
stop
told() { [[ $(notices) == "$1" ]]; }
check 'which hears of each state, a refused reload included' \
  eventually told 'READY=1 RELOADING=1 READY=1 RELOADING=1 READY=1 STOPPING=1'
kill $listener && wait $listener

check 'a gateway with no rules starts' start 1 256
for ((n = 0; n < 4000; n++)); do
  printf "[[rule]]\nname = 'r%d'\npayload = '(?i)word%d[-_ ]?[0-9]{4,8}'\naction = 'drop'\n" $n $n
done >>"$work/gateway.toml"
ctl reload >/dev/null &
reloader=$!
sleep 0.2
check 'while a reload compiles 4,000 patterns, a new host is resolved' reaches 192.0.2.3
check 'before the reload ends' kill -0 $reloader
check 'which it does' wait $reloader
check 'and the last pattern works' eval 'ctl explain 192.0.2.2 192.0.2.1 --payload WORD3999-1234 | grep -q "dropped as rule"'
sed -i 's/word1\[/verb1[/' "$work/gateway.toml"
timeout 0.3 dpdk-ipoib-ctl --socket "$work/socket" reload
check 'a reload outlasts its client' eventually eval 'ctl explain 192.0.2.2 192.0.2.1 --payload verb1-1234 | grep -q "dropped as rule"'
stop

check 'one lcore starts' start 0 256
check 'and is idle too' test "$(busiest_thread_percent)" -lt 5
stop
check 'constant polling starts' start 1 256 $'[engine]\npolling = "constant"'
check 'and does not sleep' test "$(busiest_thread_percent)" -gt 20
stop
finish
