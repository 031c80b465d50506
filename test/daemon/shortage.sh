#!/usr/bin/env bash
# A reload or a restart that lacks memory or descriptors is refused before it disturbs anything.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"
file=$work/gateway.toml

# nulls FIRST LAST: each of these ports holds 10 MB of buffers.
nulls() {
  for n in $(seq "$1" "$2"); do printf '[[ethernet]]\nname = "null%d"\ndevice = "net_null%d"\nhost = false\n' "$n" "$n"; done
}
vlans() { for n in $(seq "$1"); do printf '[[ethernet]]\nname = "v%d"\ndevice = "wire0"\nvlan = %d\n' "$n" "$n"; done; }
write_with() { { cat "$work/first.toml" && "$@"; } >"$file"; }
# is_refused COMMAND PATTERN. A daemon that had to go back to its old file would undo the drift.
is_refused() {
  local said
  ! said=$(ctl "$1" 2>&1) && [[ $said =~ $2 && ! $(ip -4 address show uplink0) ]] && reaches 192.0.2.2 && return
  echo "$said"
  return 1
}

cable
check 'it starts' start 1 256
cp "$file" "$work/first.toml"
ip -4 address flush dev uplink0

write_with nulls 1 28
check 'a restart that lacks memory' is_refused restart 'too little memory'

write_with vlans 120
prlimit --pid "$daemon" --nofile=128:
check 'a reload that lacks descriptors' is_refused reload 'open files'
check 'and a restart' is_refused restart 'open files'
prlimit --pid "$daemon" --nofile=1024:

write_with nulls 1 12
check 'a restart that takes most of the memory' eval 'ctl restart >/dev/null'
write_with nulls 13 24
check 'and one that needs it for other ports' eval 'ctl restart >/dev/null'
check 'it stops' stop
finish
