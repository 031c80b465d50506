#!/usr/bin/env bash
# Installs whichever Debian 12 packages are missing, and fetches DPDK's driver headers.
#
#   install-packages.sh build   what building and running the programs needs
#   install-packages.sh bench   that, and what the scripts in test/bench need
#   install-packages.sh test    what building and test/run.sh need
set -euo pipefail

build=(
  meson ninja-build pkg-config g++
  libdpdk-dev librte-net-af-packet23 librte-net-bond23 librte-net-mlx4-23 librte-net-mlx5-23
  librte-net-null23 librte-net-ring23 librte-net-virtio23
  libibverbs-dev libnl-3-dev libibumad-dev ibverbs-providers
  libtomlplusplus-dev libcli11-dev libfmt-dev nlohmann-json3-dev libmnl-dev libpcap-dev
  libhyperscan-dev libbpf-dev libxdp-dev clang-19 libsystemd-dev libmicrohttpd-dev
  iproute2 iputils-ping ethtool xz-utils
)
tests=(
  libgtest-dev libgmock-dev librapidcheck-dev
  libclang-rt-19-dev llvm-19 llvm-19-dev libclang-19-dev clang-tidy-19 clang-format-19 shellcheck jq ccache curl
  git debhelper build-essential systemd man-db dpdk-dev librte-net-vhost23 python3 mypy
  nftables iptables conntrack conntrackd firewalld dbus
)
bench=(dpdk-dev dpdk-doc make jq iperf3 librte-net-vhost23)
read -ra lab <<<"$(xargs <"$(dirname "$0")/lab/packages.txt")"

case ${1:-} in
  build) wanted=("${build[@]}") ;;
  bench) wanted=("${build[@]}" "${bench[@]}") ;;
  test) wanted=("${build[@]}" "${tests[@]}" "${lab[@]}") ;;
  *) echo "usage: $0 build|bench|test" >&2 && exit 2 ;;
esac

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
mapfile -t missing < <(printf '%s\n' "${wanted[@]}" | sort -u | grep -vxF "$installed")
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
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}"
fi

"$(dirname "$0")/../drivers/net/fetch-driver-headers.sh" >/dev/null && exit
echo 'net_ipoib and "dpdk-ipoib-bench cost" will be left out of the build.' >&2
[[ $1 == build ]]
