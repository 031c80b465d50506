#!/usr/bin/env bash
# The built daemon on the embedded fabric, in real time: what the lab's emulated time cannot show.
# Runs the scripts of daemon/, or those named. BUILD is the build folder.
#
#   daemon.sh [NAME...]
set -uo pipefail
cd "$(dirname "$(readlink -f "$0")")/.." || exit
# shellcheck source=tally.sh
. test/tally.sh

test/promtool --version >/dev/null || exit # fetched while there is a network
(($#)) || set -- test/daemon/*.sh
for name; do
  name=$(basename "$name" .sh)
  tally_command "$name" "test/daemon/$name.sh"
done
finish
