# shellcheck shell=bash
# For scenarios whose gateway has PCI adapter 0. Adapter 1 is at the other end of its cable.

# holds PID N: the process has that adapter's IOMMU group open.
holds() {
  local group
  group=$(readlink "/sys/bus/pci/devices/$(nic_address "$2")/iommu_group")
  says "/dev/vfio/${group##*/}\$" ls -l "/proc/$1/fd"
}

# nic_unbind N: the kernel waits in this until no process holds the adapter.
nic_unbind() {
  local address
  address=$(nic_address "$1")
  echo "$address" >"/sys/bus/pci/devices/$address/driver/unbind" &
  wait_for 30 not kill -0 $!
}

# Gives adapter 1 from vfio to Linux, and bridges it to host e's veth.
cable_to_host_e() {
  nic_unbind 1 || return
  echo >"/sys/bus/pci/devices/$(nic_address 1)/driver_override"
  nic_address 1 >/sys/bus/pci/drivers_probe
  nic_for_linux 1 cable &&
    ip link add switch up type bridge &&
    ip link set cable master switch up &&
    ip link set wire0 master switch up
}

# pci_gateway [DEVICE]: prints its file.
pci_gateway() {
  cat <<END
[[infiniband]]
name = "fabric0"
device = "vib1"
addresses = ["192.0.2.1/24", "2001:db8:1::1/64"]
END
  (($# == 0)) || cat <<END
[[ethernet]]
name = "uplink0"
device = "$1"
addresses = ["198.51.100.1/24", "2001:db8:2::1/64"]
END
}
