#!/usr/bin/env bash
# Prints a folder with the four headers that an out-of-tree DPDK driver needs, and their VERSION.
# Debian ships them only in DPDK's source package, and they must match the installed version, so the
# first call fetches that from this machine's own apt sources. It needs no root, and leaves apt's
# own state alone. With --offline it fails rather than fetch.
set -euo pipefail

version=$(dpkg-query -W -f '${source:Version}' libdpdk-dev)
folder=${XDG_CACHE_HOME:-$HOME/.cache}/dpdk-ipoib/driver-headers-${version//:/_}
[[ -f $folder/VERSION ]] && echo "$folder" && exit
[[ ${1:-} != --offline ]] || exit

mkdir -p "${folder%/*}"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists/partial,cache,headers}
cd "$work"

codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016 # apt expands these
apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' |
  awk -v codename="$codename" '$3 ~ "^" codename && $4 == "main"' | sort -u >sources.list

private_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
    -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" "$@"
}
if ! { private_apt update && private_apt source --download-only "dpdk=$version"; } >apt.log 2>&1; then
  cat apt.log >&2
  echo "cannot fetch the source of dpdk $version: upgrade libdpdk-dev, or check apt's sources" >&2
  exit 1
fi

tar -xf dpdk_*.orig.tar.xz -C headers --wildcards --transform 's,.*/,,' \
  '*/lib/ethdev/ethdev_driver.h' '*/lib/ethdev/ethdev_vdev.h' \
  '*/drivers/bus/vdev/bus_vdev_driver.h' '*/lib/eal/include/dev_driver.h'
tar -xf dpdk_*.orig.tar.xz -O --wildcards --no-wildcards-match-slash '*/VERSION' >VERSION
mkdir -p "$folder"
# VERSION comes last, since it says that the folder is complete.
mv headers/*.h VERSION "$folder"
echo "$folder"
