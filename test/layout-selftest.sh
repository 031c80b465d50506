#!/usr/bin/env bash
# layout.sh passes a small tree, and fails it for each kind of wrong #include.
# shellcheck disable=SC2317 # functions are called through `check`
set -uo pipefail
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tally.sh
. "$here/tally.sh"
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

# add FILE [INCLUDE]
add() { mkdir -p "$tree/${1%/*}" && echo "${2:+#include $2}" >>"$tree/$1"; }

good_tree() {
  rm -rf "${tree:?}"/*
  add lib/base/event_loop.hpp '<sys/epoll.h>'
  add lib/protocol/wire/ip.hpp '<span>'
  add lib/linux/links.hpp '"protocol/wire/ip.hpp"'
  add lib/datapath/policy/policy.hpp '<rte_acl.h>'
  add lib/control/link/peers.hpp '"base/event_loop.hpp"'
  add lib/control/engine.hpp '"control/link/peers.hpp"'
  add drivers/ethernet/ethdev.hpp '"linux/links.hpp"'
  add drivers/host/tap.hpp '"ethernet/ethdev.hpp"'
  add drivers/xdp/xdp.hpp '"host/tap.hpp"'
  add app/ctl/render.hpp '"xdp/xdp.hpp"'
  add test/support/pool.hpp
}

# refuses FILE INCLUDE PATTERN
refuses() {
  local output
  good_tree && add "$1" "$2"
  ! output=$("$here/layout.sh" "$tree") && [[ $output == *"$3"* && $output != *$'\n'* ]] && return
  echo "$output"
  return 1
}

good_tree
check 'a good tree passes' "$here/layout.sh" "$tree"
while read -r file include pattern; do
  check "$file may not include $include" refuses "$file" "$include" "$pattern"
done <<'END'
lib/control/engine.cpp       "host/tap.hpp"                 nothing of drivers/
lib/control/engine.cpp       <ctl/render.hpp>               nothing of drivers/ or app/
lib/control/engine.cpp       "../../drivers/host/tap.hpp"   includes drivers/host/tap.hpp
drivers/host/tap.cpp         "ctl/render.hpp"               nothing of app/
app/ctl/render.cpp           "support/pool.hpp"             only tests
lib/linux/links.cpp          "control/engine.hpp"           only those before it
lib/extra/extra.cpp          <span>                         no place in the order
lib/protocol/wire/ip.cpp     <rte_mbuf.h>                   no I/O
lib/protocol/wire/ip.cpp     <infiniband/verbs.h>           no I/O
lib/protocol/wire/ip.cpp     <sys/socket.h>                 no I/O
lib/protocol/wire/ip.cpp     <fstream>                      no I/O
lib/protocol/wire/ip.cpp     "base/event_loop.hpp"          no I/O
lib/control/link/peers.cpp   "control/engine.hpp"           net_ipoib
lib/control/link/peers.cpp   "linux/links.hpp"              net_ipoib
lib/control/link/peers.cpp   "datapath/policy/policy.hpp"   net_ipoib
drivers/ethernet/ethdev.cpp  "xdp/xdp.hpp"                  each other: ethernet host xdp
END
finish
