#!/usr/bin/env bash
# Installs what is missing, builds, and runs the usual stages, or only those named.
#
#   run.sh [STAGE...]
#
# To add a stage, write a function stage_NAME and put NAME in one of these lists.
# shellcheck disable=SC2317 # stages are called by name
stages=(unit fuzz daemon sanitized bench installed lab races plain newest lint)
on_request=(variants platforms)

set -uo pipefail
cd "$(dirname "$(readlink -f "$0")")/.." || exit
# shellcheck source=tally.sh
. test/tally.sh
# shellcheck source=sanitizers.sh
. test/sanitizers.sh
# shellcheck source=builds.sh
. test/builds.sh

# With the packages' flags, so that what is tested is what is shipped.
configure_release() {
  local -a packaged
  mapfile -t packaged < <(debian/rules meson-options)
  set_up build "${packaged[@]}" --werror --auto-features enabled -Dtests=false
}

# With coverage for libFuzzer, so that fuzz targets link against the same objects.
configure_asan() {
  CXX='ccache clang++-19' configure build-asan -Dtests=true -Doptimization=1 -Ddebug=false \
    -Db_sanitize=address,undefined -Db_lundef=false \
    -Dcpp_args='-fsanitize=fuzzer-no-link -fno-sanitize-recover=all -gline-tables-only -D_GLIBCXX_ASSERTIONS'
}

asan_programs=(app/daemon/dpdk-ipoib app/ctl/dpdk-ipoib-ctl)

tsan_programs=(test/unit/datapath/races-test test/engine/threads-test test/unit/net/net-test)

build_tsan() {
  CXX='ccache clang++-19' configure build-tsan -Dtests=true -Doptimization=1 -Ddebug=false -Db_sanitize=thread \
    -Db_lundef=false -Dcpp_args='-gline-tables-only -DRTE_USE_C11_MEM_MODEL' &&
    compile build-tsan "${tsan_programs[@]}"
}

# As other people build: without unity, which hides a missing #include. The later builds find nearly
# all their objects in ccache.
build_plain() {
  set_up build-plain --werror -Doptimization=0 && compile build-plain &&
    set_up build-bare --werror -Doptimization=0 --auto-features disabled && compile build-bare &&
    set_up build-no-hyperscan --werror -Doptimization=0 -Dhyperscan=disabled && compile build-no-hyperscan
}

# project_files [FIND TESTS]: their paths, each ended by a NUL.
project_files() {
  find . \( -path './build*' -o -path ./.git -o -path ./.cache \) -prune -o -type f "$@" -printf '%P\0'
}

check_format() { project_files -name '*.[ch]pp' | xargs -0 clang-format-19 --dry-run --Werror; }

units() { jq -r '.[].file' build-asan/compile_commands.json; }

check_tidy() {
  ninja -C build-asan --quiet test/libtidy-scope.so drivers/xdp/divert_object.cpp &&
    units | xargs -n 1 -P "$(nproc)" test/tidy.sh build-asan
}

# clang-tidy would not see a file that no meson.build compiles.
check_all_compiled() {
  ! project_files -name '*.cpp' | tr '\0' '\n' |
    grep -vxF "$(units | (cd build-asan && xargs sed 's|.*build-asan/\.\./||; s|>$||'); units | sed 's|^\.\./||')"
}

newest_suite=forky

# in_chroot NAME STEP...
in_chroot() { test/platforms/chroot "$1" test/platforms/check "${@:2}"; }

# skip WHAT WHY
skip() {
  echo "Skipped $1: $2"
  skipped=$((skipped + 1))
}

# follows_lab STAGE
follows_lab() { [[ " ${stages[*]} " =~ \ lab\ (.*\ )?$1\  ]]; }

# The lab leaves much of the machine idle. Later stages use that, and then find their work done. They
# try again whatever failed here, and report it.
work_ahead() {
  (
    chrt --idle --pid 0 "$BASHPID"
    follows_lab races && build_tsan
    follows_lab plain && build_plain
    follows_lab newest && in_chroot "$newest_suite" syntax
    follows_lab lint && configure_asan && check_tidy
  ) &>/dev/null &
}

check_scripts() {
  project_files \( -name '*.sh' -o -executable \) | xargs -0 grep -lZE '^#(!.*sh$| shellcheck shell=)' |
    xargs -0 shellcheck --external-sources --source-path=SCRIPTDIR
}

# check_types FOLDER: one at a time, since each has a main.py.
check_types() { mypy --strict --no-error-summary --cache-dir /dev/null test/python "$1"; }

stage_lint() {
  wait
  check layout test/layout.sh
  tally_command 'the layout check can fail' test/layout-selftest.sh
  check clang-format check_format
  check shellcheck check_scripts
  if command -v micromamba >/dev/null; then
    check ruff test/ruff check --quiet test/{python,reconcile,differential,daemon}
    check 'ruff format' test/ruff format --quiet --diff test/{python,reconcile,differential,daemon}
  else
    skip ruff 'there is no micromamba to fetch it with'
    skip 'ruff format' likewise
  fi
  check 'mypy: reconcile' check_types test/reconcile
  check 'mypy: daemon' check_types test/daemon
  check 'mypy: differential' check_types test/differential
  configure_asan || return
  check 'every source is compiled' check_all_compiled
  check clang-tidy check_tidy
}

stage_unit() {
  configure_asan && compile build-asan meson-test-prereq &&
    UBSAN_OPTIONS=print_stacktrace=1 tally_meson build-asan --timeout-multiplier 4
}

# cost_delivers OPTIONS...: the program itself fails if a packet is wrong or out of order.
cost_delivers() {
  local report
  report=$("${COST:-build/app/bench/dpdk-ipoib-bench}" cost --json --rounds 1 --seconds 0.1 "$@") &&
    jq -e '[.ib_to_ethernet, .ethernet_to_ib // empty] | all(.checked > 0 and .lost == 0)' \
      <<<"$report" >/dev/null && return
  echo "$report"
  return 1
}

stage_bench() {
  local options
  configure_release && compile build || return
  for options in '' --ipv6 '--size 1500' '--size 4092 --copy-payload' '--workers 2' \
    '--peers 16384 --routes 100000' '--churn 1000' '--ipv6 --churn 1000' '--connected --peers 16' \
    '--rules 1000' '--ipv6 --rules 100' '--size 1500 --payloads 100' --mixed --cold \
    '--waiting 1' '--paths 4' --syns --multicast '--size 4092 --ethernet-mtu 1500' \
    '--workers 2 --ethernet-queues 1' '--inline-size 128'; do
    # shellcheck disable=SC2086 # several words
    check "cost $options" cost_delivers $options
  done
  if ((EUID == 0)); then
    check 'cost --nat' cost_delivers --nat 1000
  else
    skip 'cost --nat' 'it needs root'
  fi
  check qualify build/app/bench/dpdk-ipoib-bench qualify --ib soft0 --seconds 0.005 -o build/qualify.txt
  compile build test/bench/cost-on-libmlx5 || return
  for options in '' --verbs --mixed '--connected --peers 16' '--inline-size 128'; do
    # shellcheck disable=SC2086 # several words
    COST=build/test/bench/cost-on-libmlx5 check "cost on libmlx5 $options" cost_delivers $options
  done
  MLX5_CQE_SIZE=128 COST=build/test/bench/cost-on-libmlx5 check 'cost on libmlx5, long CQEs' cost_delivers
}

stage_fuzz() {
  local name
  configure_asan && compile build-asan test/fuzz/{host,mads,packets}-fuzzer || return
  for name in host mads packets; do check "fuzzing $name" test/fuzz/run build-asan "$name" 10; done
}

stage_races() {
  local program
  wait
  build_tsan || return
  for program in "${tsan_programs[@]}"; do
    TSAN_OPTIONS="suppressions='$PWD/test/tsan-suppressions.txt'" \
      tally_command "${program##*/} under TSan" timeout 300 setarch -R "build-tsan/$program"
  done
}

stage_plain() { wait && build_plain && tally_command features test/features.sh build-bare build-no-hyperscan; }

# A suite that is not released yet cannot be installed every day, which is no fault of this code.
stage_newest() {
  local why
  wait
  why=$(test/platforms/chroot --can) || { skip 'the newest DPDK' "$why" && return; }
  why=$(test/platforms/chroot "$newest_suite" test/install-packages.sh unit 2>&1) ||
    { skip 'the newest DPDK' "$newest_suite cannot be installed: $(tail -n 5 <<<"$why")" && return; }
  tally_command "$newest_suite" in_chroot "$newest_suite" syntax
}

stage_platforms() {
  local suite why
  why=$(test/platforms/chroot --can) || { skip 'other platforms' "$why" && return; }
  for suite in bookworm trixie; do
    check "quickstart on a bare $suite" test/platforms/chroot --fresh "$suite" examples/quickstart.sh
    tally_command "$suite" in_chroot "$suite" unit daemon lab
  done
  tally_command arm64 in_chroot trixie-arm64 arm64
  tally_command "$newest_suite" in_chroot "$newest_suite" unit
}

stage_sanitized() {
  local reports=$PWD/build-asan/reports settings
  configure_asan && compile build-asan "${asan_programs[@]}" || return
  rm -rf "$reports" && mkdir "$reports"
  mapfile -t settings < <(sanitizer_settings "$reports")
  tally_command 'daemon under ASan' env BUILD="$PWD/build-asan" "${settings[@]}" test/daemon.sh
  check 'daemon under ASan: no reports' has_no_reports "$reports"
  tally_command 'reconciler under ASan' env BUILD="$PWD/build-asan" test/reconcile/run --seeds 16
}

stage_daemon() {
  configure_release && compile build || return
  check quickstart examples/quickstart.sh
  tally_command daemon test/daemon.sh
  tally_command 'against a Linux router' test/differential/run --seed 0 --seeds 16 --jobs 4
}

stage_installed() {
  configure_release && compile build all drivers/infiniband/soft/libipoib-soft-faults.a || return
  tally_command linked test/linked.sh build
  tally_command installed test/installed.sh
}

# run_guests FILE
run_guests() {
  local -a run
  while read -ra run; do
    echo "-- ${run[0]} (logs in build/lab/${run[0]})"
    rm -rf "build/lab/${run[0]}"
    tally_command "lab: ${run[0]}" \
      env OUT="$PWD/build/lab/${run[0]}" "${run[@]:2}" test/acceptance/run "${run[1]}"
  done < <(grep -vE '^\s*(#|$)' "$1")
}

stage_lab() {
  configure_release && compile build || return
  configure_asan && compile build-asan "${asan_programs[@]}"
  work_ahead
  run_guests test/acceptance/runs.txt
}

stage_variants() { configure_release && compile build && run_guests test/acceptance/variants.txt; }

known="${stages[*]} ${on_request[*]}"
for stage; do
  [[ " $known " == *" $stage "* ]] || { echo "no stage $stage; choose from: $known" >&2 && exit 2; }
done
(($#)) && stages=("$@")

test/install-packages.sh test || { fail 'installing packages' && finish; }
for stage in "${stages[@]}"; do
  echo "== $stage"
  began=$SECONDS counted=$((passed + failed + skipped))
  "stage_$stage"
  ((passed + failed + skipped > counted)) || fail "$stage: nothing ran"
  echo "== $stage took $((SECONDS - began)) s"
done
finish
