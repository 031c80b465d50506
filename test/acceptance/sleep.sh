# shellcheck shell=bash
# An idle worker sleeps on its armed CQs. All is by counts, since the guest's timing is emulated.
site_up

worker=$(dirname "$(grep -l worker "/proc/$(</run/gw.pid)"/task/*/comm)")
sleeps() { awk '$1 == "voluntary_ctxt_switches:" { print $2 }' "$worker/status"; }
# With virtio-user as its host path, a worker reads only its CQs' events and its bell.
events() { awk '$1 == "syscr:" { print $2 }' "$worker/io"; }

start=$(now_ms) slept=$(sleeps) taken=$(events)
sleep 2
slept=$(($(sleeps) - slept)) taken=$(($(events) - taken)) ticks=$((($(now_ms) - start) / 20))
at_most 'an idle worker wakes little more often than its 20 ms timer' $((2 * ticks)) "$slept" times
check "it does not spin: $slept sleeps in $ticks ticks" test "$slept" -ge $((ticks / 4))
at_most 'its timer gives no events' $((ticks / 4)) "$taken" events

# A wrong arm sequence gives four events at most. A packet that meets the timer gives none.
taken=$(events)
check 'pings after pauses are answered' says ' 40 received' on a ping -n -c 40 -i 0.07 -w 30 198.51.100.2
taken=$(($(events) - taken))
check "their CQ ended its sleep: $taken events for 40" test "$taken" -ge 30
