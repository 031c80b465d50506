#!/usr/bin/env bash
# Neither a log that nobody reads nor a worker that does not run holds up the rest.
# shellcheck disable=SC2317 # functions are called through `check`
# shellcheck source=lib.bash
. "$(dirname "$0")/lib.bash"
cable

is() { shows status ".interfaces[] | select(.name == \"$1\") | .state == \"$2\""; }
flaps() {
  ip link set uplink0 down && eventually is uplink0 down &&
    ip link set uplink0 up && eventually is uplink0 up
}
has_ended() { ! kill -0 "$daemon"; }

# The log is a pipe, which this shell holds open and does not read.
fill_log() { ! dd if=/dev/zero of="$work/log" bs=1 oflag=nonblock 2>/dev/null; }
log_comes_to() { timeout 20 grep -aqm 1 "$1" <&3; }
mkfifo "$work/log"
exec 3<>"$work/log"
fill_log
check 'it starts although its log is full' start 1 256
check 'and follows a link' flaps
check 'a reader that returns gets the lines' log_comes_to 'uplink0: down'
fill_log
check 'a stop does not wait for the reader' stop
exec 3<&-
rm "$work/log"

case $(uname -m) in
x86_64) ptrace=101 ppoll=271 ;;
*) ptrace=117 ppoll=73 ;;
esac
# As a debugger does, with PTRACE_SEIZE and PTRACE_INTERRUPT. It lets go when the thread exits.
hold_thread() {
  perl -e '($call, $thread) = map { 0 + $_ } @ARGV;
    syscall($call, $_, $thread, 0, 0) == 0 or die "ptrace: $!\n" for 0x4206, 0x4207;
    1 while waitpid($thread, 0x40000000) > 0' "$ptrace" "$1" &
  debugger=$!
}
let_go() { kill "$debugger" && ! wait "$debugger"; }
is_held() { grep -q '^State:.*tracing stop' "/proc/$1/status"; }
may_debug() { perl -e 'exit(syscall(0 + $ARGV[0], 0x4206, 0 + $ARGV[1], 0, 0) != 0)' "$ptrace" "$daemon"; }
# Only while it sleeps, when it holds no lock of the embedded fabric.
stick_last_worker() {
  local thread
  thread=$(grep -lE 'worker-?2$' "/proc/$daemon"/task/*/comm | cut -d / -f 5)
  for _ in {1..50}; do
    hold_thread "$thread"
    eventually is_held "$thread" || return
    [[ $(<"/proc/$thread/syscall") == "$ppoll "* ]] && return
    let_go
  done
  return 1
}
traces() { ctl trace --seconds 1 >/dev/null 2>&1; }
doctor_says() { { ctl doctor || true; } | grep -q "$1"; }
fails_to_stop() { kill "$daemon" && eventually has_ended && ! wait "$daemon"; }

start_on() { cpus=$1 start 1 384; }
helper_avoids() {
  local thread allowed
  thread=$(grep -lx netlink "/proc/$daemon"/task/*/comm | head -n 1)
  allowed=$(grep -oP 'Cpus_allowed_list:\s*\K.*' "${thread%comm}status") &&
    [[ ${allowed##*[,-]} != "$1" ]]
}
last_cpu=${cpus##*[,-]}
if [[ $last_cpu == "$cpus" ]]; then
  echo 'skipped: where helper threads run, which takes two CPUs'
  skipped=$((skipped + 1))
else
  check 'it starts with its lcores on one CPU' start_on "$last_cpu"
  check 'a helper thread runs on the others' helper_avoids "$last_cpu"
  check 'it stops again' stop
fi

check 'it starts with two workers' start 2 384
if ! may_debug; then
  echo 'skipped: a stuck worker, which takes ptrace'
  skipped=$((skipped + 1))
  finish
fi
check 'a debugger stops one' stick_last_worker
check 'status names it' eventually shows status '.stuck_worker == 1'
check 'so does the log' grep -q 'worker 1 is stuck' "$work/log"
check 'and doctor' doctor_says 'worker 1 is stuck'
check 'links are still followed' flaps
check 'a trace still ends' traces
let_go
check 'it recovers' eventually shows workers 'all(.state == "running")'
check 'and forwards' eventually reaches 192.0.2.3
check 'the debugger stops it again' stick_last_worker
check 'a stop ends all the same, as a failure' fails_to_stop
check 'and says why' grep -q 'exiting .* because worker 1 is stuck' "$work/log"
wait "$debugger"
finish
