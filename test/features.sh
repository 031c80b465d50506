#!/usr/bin/env bash
# What a user sees who builds without some feature.
#
#   features.sh BARE NO_HYPERSCAN    build folders: with every feature disabled, and with only Hyperscan
# shellcheck disable=SC2317 # functions are called through `check`
set -uo pipefail
build=$(readlink -f "$1") no_hyperscan=$(readlink -f "$2")
cd "$(dirname "$(readlink -f "$0")")/.." || exit
# shellcheck source=tally.sh
. test/tally.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# says STATUS PATTERN COMMAND...
says() {
  local output
  output=$("${@:3}" 2>&1)
  [[ $? == "$1" && $output =~ $2 ]] && return
  tail <<<"$output"
  return 1
}

check_file() { "$build/app/daemon/dpdk-ipoib" --check --config "$1"; }
needs_none_of() { objdump --private-headers "$build/app/daemon/dpdk-ipoib" >"$work/headers" && ! grep -E "NEEDED +($1)" "$work/headers"; }

{ cat config/gateway.toml && printf '[[rule]]\nname = "word"\naction = "drop"\n'; } >"$work/rule.toml"
{ cat "$work/rule.toml" && echo 'payload = "secret"'; } >"$work/payload.toml"
check 'a rule without a payload is accepted' says 0 ': ok' check_file "$work/rule.toml"
check 'one with a payload is told of Hyperscan' says 1 "rule 'word'.*-Dhyperscan=enabled" check_file "$work/payload.toml"
check 'a shared NIC is told of XDP' says 1 'share = true.*-Dxdp=enabled' check_file config/shared-nic.toml
check 'the daemon needs the libraries of neither' needs_none_of 'libhs|libbpf|libxdp'
check 'there is no driver and no benchmark' test ! -e "$build/drivers/net/librte_net_ipoib.so" -a ! -e "$build/app/bench"

cost() { "$no_hyperscan/app/bench/dpdk-ipoib-bench" cost --rounds 1 --seconds 0.1 "$@"; }
check 'the benchmark runs rules without Hyperscan' says 0 'ns' cost --rules 10
check 'and tells of it for payloads' says 1 '-Dhyperscan=enabled' cost --size 1500 --payloads 1

# A fetch starts by making a folder in the cache, so it would show there even without a network.
mkdir "$work/cache"
set_up() { XDG_CACHE_HOME=$work/cache unshare --map-root-user --net meson setup "$(mktemp -d -p "$work")" "$@"; }
check 'without its headers the driver is left out' says 0 'driver *: NO: .*fetch-driver-headers.sh' set_up
check 'unless it was asked for' says 1 'ERROR: .*headers are missing: run .*fetch-driver-headers.sh' set_up -Ddriver=enabled
check 'meson setup fetches nothing' test ! -e "$work/cache/dpdk-ipoib"
check "debian/rules' way to leave it out" says 0 'driver *: NO: it is disabled' set_up -Ddriver_headers=none
finish
