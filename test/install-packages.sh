#!/usr/bin/env bash
# Installs whichever Debian packages are missing, and fetches DPDK's driver headers.
#
#   install-packages.sh build         what building and running the programs needs
#   install-packages.sh bench         that, and what the scripts in test/bench need
#   install-packages.sh test          what building and test/run.sh need
#   install-packages.sh unit [ARCH]   what the unit tests need; with ARCH, cross-built and emulated
set -euo pipefail

# libdpdk-dev brings all of DPDK's drivers. Off x86, Vectorscan provides libhyperscan-dev.
libraries=(
  libdpdk-dev libibverbs-dev libnl-3-dev libibumad-dev ibverbs-providers
  libtomlplusplus-dev libfmt-dev libmnl-dev libpcap-dev
  libhyperscan-dev libbpf-dev libxdp-dev libsystemd-dev libmicrohttpd-dev
)
tools=(
  meson ninja-build pkg-config g++ clang libcli11-dev nlohmann-json3-dev
  iproute2 iputils-ping ethtool procps xz-utils
)
test_libraries=(libgtest-dev libgmock-dev librapidcheck-dev)
unit_tools=(jq ccache nftables iptables conntrack)
# One release of LLVM everywhere, since each formats and warns differently.
llvm=(clang-19 libclang-rt-19-dev llvm-19 llvm-19-dev libclang-19-dev clang-tidy-19 clang-format-19)
tests=(
  shellcheck curl git debhelper build-essential systemd man-db dpdk-dev python3 mypy mmdebstrap rsync
  conntrackd firewalld dbus rpm rpmlint python3-pyelftools buildah
)
bench=(dpdk-dev dpdk-doc dpkg-dev make jq iperf3)
read -ra lab <<<"$(xargs <"$(dirname "$0")/lab/packages.txt")"

foreign=${2:-}
wanted=("${tools[@]}")
case ${1:-}${foreign:+ ARCH} in
  build) ;;
  bench) wanted+=("${bench[@]}") ;;
  test) wanted+=("${test_libraries[@]}" "${unit_tools[@]}" "${llvm[@]}" "${tests[@]}" "${lab[@]}") ;;
  unit) wanted+=("${test_libraries[@]}" "${unit_tools[@]}") ;;
  'unit ARCH')
    wanted+=("${test_libraries[@]/%/:$foreign}" "${unit_tools[@]}" "crossbuild-essential-$foreign" qemu-user)
    ;;
  *) echo "usage: $0 build | bench | test | unit [ARCH]" >&2 && exit 2 ;;
esac
wanted+=("${libraries[@]/%/${foreign:+:$foreign}}")

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Every name that an installed package has or provides: bare if it is native, else as NAME:ARCH.
installed=$(dpkg-query -W -f '${db:Status-Status} ${Architecture} ${Package} ${Provides}\n' |
  sed 's/([^)]*)//g; s/,//g' | awk -v native="$(dpkg --print-architecture)" '$1 == "installed" {
    for (i = 3; i <= NF; i++) print $i ($2 == native || $2 == "all" ? "" : ":" $2) }')
mapfile -t missing < <(printf '%s\n' "${wanted[@]}" | sort -u | grep -vxFf <(echo "$installed"))
if ((${#missing[@]})); then
  echo "Installing ${missing[*]}"
  if [[ " ${missing[*]} " == *' opensm '* && -d /run/systemd/system ]]; then
    echo 'Masking opensm.service: only the lab runs OpenSM, and it must not take over a real subnet.'
    as_root systemctl mask opensm.service
  fi
  for service in firewalld conntrackd; do
    [[ " ${missing[*]} " == *" $service "* ]] || continue
    echo "Masking $service.service: only the lab runs it, and it must not touch this machine's firewall."
    # By hand, since systemd may not be installed yet.
    as_root mkdir -p /etc/systemd/system
    as_root ln -sf /dev/null "/etc/systemd/system/$service.service"
  done
  [[ -z $foreign ]] || as_root dpkg --add-architecture "$foreign"
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}"
fi

"$(dirname "$0")/../drivers/net/fetch-driver-headers.sh" >/dev/null && exit
echo 'net_ipoib and "dpdk-ipoib-bench cost" will be left out of the build.' >&2
[[ $1 == build || $1 == unit ]]
