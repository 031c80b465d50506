#!/bin/sh
# For udev: succeeds if dpdk-ipoib made this interface. The daemon gives it an alternative name just
# after making it, which udev does not wait for.
#
#   is-our-interface NAME
for pause in 0 0.05 0.2; do
  sleep $pause
  ip link show dev "$1" | grep -q '^ *altname dpdk-ipoib\.' && exit
done
exit 1
