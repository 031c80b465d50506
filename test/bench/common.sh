# shellcheck shell=bash
# For the scripts of this folder, which run from the project's root.
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." || exit

die() { echo "$*" >&2 && exit 1; }

allowed_cpus() { sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status; }

# prepare TARGET: installs what is missing, and builds it with optimisation.
prepare() {
  test/install-packages.sh bench
  [[ -e build/build.ninja ]] || meson setup build
  ninja -C build --quiet "$1"
} >&2

# Drivers go here, not in the build folder: EAL refuses one under any folder that all can write to.
# shellcheck disable=SC2034
cache=${XDG_CACHE_HOME:-$HOME/.cache}/dpdk-ipoib

# build_generator FOLDER: leaves generator.so there.
build_generator() {
  local headers flags
  headers=$(drivers/net/fetch-driver-headers.sh)
  read -ra flags <<<"$(pkg-config --cflags --libs libdpdk)"
  cc -O3 -Wall -Wextra -Werror -fPIC -shared -DALLOW_INTERNAL_API -isystem "$headers" -I app \
    test/bench/generator_pmd.c -o "$1/generator.so" "${flags[@]}" -lrte_bus_vdev
}

# For jq.
# shellcheck disable=SC2034,SC2016
definitions='def median: sort | .[length / 2 | floor]; def to(places): pow(10; places) as $scale | . * $scale | round / $scale;'
