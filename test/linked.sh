#!/usr/bin/env bash
# What is installed from a build links only what it uses.
#
#   linked.sh BUILD_FOLDER
# shellcheck disable=SC2317 # functions are called through `check`
set -uo pipefail
# shellcheck source=tally.sh
. "$(dirname "$(readlink -f "$0")")/tally.sh"
build=$(readlink -f "$1")
daemon=$build/app/daemon/dpdk-ipoib
driver=$build/drivers/net/librte_net_ipoib.so

# Its own, since DPDK's libraries bring some of these by themselves.
libraries() { objdump --private-headers "$1" | awk '$1 == "NEEDED" { print $2 }'; }
symbols() { nm --demangle "$1"; }

# has LISTER FILE PATTERN
has() { "$1" "$2" | grep -E "$3" >/dev/null; }
# lacks LISTER FILE PATTERN: an empty list proves nothing.
lacks() {
  local list
  list=$("$1" "$2") && [[ $list ]] && ! grep -m 5 -E "$3" <<<"$list"
}

# Each pattern must also match where it should, or a new name would make its check pass for ever.
for library in libhs libbpf libxdp libtomlplusplus libmnl librte_acl; do
  check "the daemon needs $library" has libraries "$daemon" "^$library\\."
  check "net_ipoib does not need $library" lacks libraries "$driver" "^$library\\."
done
check 'net_ipoib holds no copy of them' lacks symbols "$driver" ' (hs_|bpf_|xsk_|xdp_|mnl_|rte_acl_|toml::)'

check 'the daemon holds the embedded fabric' has symbols "$daemon" 'hca::soft::'
check 'dpdk-ipoib-ctl does not' lacks symbols "$build/app/ctl/dpdk-ipoib-ctl" 'hca::soft::'

faults='hca::soft::Faults::'
check 'the tests have fault injection' has symbols "$build/drivers/infiniband/soft/libipoib-soft-faults.a" $faults
installed=$(meson introspect --targets "$build" |
  jq -r '.[] | select(.installed and (.type | test("executable|library|module"))).filename[0]')
while read -r file; do
  check "${file##*/} has no fault injection" lacks symbols "$file" $faults
done <<<"$installed"
finish
