#!/usr/bin/env bash
# Reloads, rules and bad files take bounded memory, and --check refuses what the start would.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"
file=$work/gateway.toml

buffers() {
  curl -fsS --noproxy '*' http://127.0.0.1:9917/metrics | awk '/^ipoib_buffers/ { n += $2 } END { print n }'
}
has_buffers_within() { (($(buffers) <= $1)); }
peak_is_under_a_gigabyte() { awk '$1 == "VmHWM:" { exit $2 > 1000000 }' "/proc/$daemon/status"; }
reload() { ctl reload >/dev/null; }

adds_vlans_one_by_one() {
  local n
  for n in {1..30}; do
    printf '[[ethernet]]\nname = "v%d"\ndevice = "wire0"\nvlan = %d\n' "$n" "$n" >>"$file"
    reload || return
  done
}

# Its host interface receives into the pool that has grown, from which the adapter then sends.
adds_a_partition() {
  printf '[[infiniband]]\nname = "p2"\ndevice = "soft0"\npkey = 0x2\n' >>"$file"
  printf 'addresses = "203.0.113.1/24"\nembedded_hosts = 1\n' >>"$file"
  reload && eventually reaches 203.0.113.2
}

# rules COUNT ACTION AWK: AWK prints the other keys of rule r.
rules() {
  awk "BEGIN { for (r = 1; r <= $1; r++) { print \"[[rule]]\nname = \" r \"\naction = '$2'\"; $3 } }"
}

cable
check "starts" start 1 256
cp "$file" "$work/first.toml"
at_start=$(buffers)
check "30 reloads each add a VLAN, in -m 256" adds_vlans_one_by_one
check "a later partition carries the host's packets" adds_a_partition
check "together they took one pool's allowance" has_buffers_within $((at_start + 12288))
cp "$work/first.toml" "$file"
check "a reload removes them" reload
check "and their buffers go" eventually has_buffers_within "$at_start"
check "the adapter still sends" reaches 192.0.2.2

rules 10000 drop 'printf "ports = %d\nfrom = [", r
  for (n = 1; n <= 10; n++) printf "\"2001:db8:%x:%x::%x\",", 16 + rand() * 65000, rand() * 65535, n
  print "]"' >>"$file"
check "a reload takes 10,000 rules of 10 IPv6 hosts" reload
{ printf 'a = ['; yes '[[[[[[[]]]]]]],' | head -n 1000000; echo ']'; } >"$file"
check "a reload refuses 16 MB of nested lists" eval '! reload 2>/dev/null'
# ASan keeps freed memory.
[[ ${ASAN_OPTIONS:-} ]] || check "neither took a gigabyte" peak_is_under_a_gigabyte

{ cat "$work/first.toml"; rules 70 count 'print "ports = \"" r "-1000\""'; } >"$file"
check "--check refuses rules that overlap too much" refuses "rule '64' on line" --check --config "$file"
{
  printf '[engine]\nhost_path = "virtio-user"\n'
  for n in {1..250}; do printf '[[infiniband]]\nname = "i%d"\npkey = %#x\n' "$n" "$n"; done
} >"$file"
check "--check refuses more virtio-user ports than DPDK has" refuses "DPDK port" --check --config "$file"
check "stops" stop
finish
