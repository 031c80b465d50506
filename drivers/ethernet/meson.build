ethernet_needs = [driver_base, device, kernel, compiler.find_library('rte_net_bond')]
ethernet = declare_dependency(
  link_with: static_library(
    'ipoib-ethernet',
    'dpdk_device.cpp',
    'ethdev.cpp',
    'ethtool.cpp',
    'framed_port.cpp',
    'framer.cpp',
    'kernel_interface.cpp',
    'packet_device.cpp',
    'packet_socket.cpp',
    'rx_interrupt.cpp',
    dependencies: ethernet_needs,
    cpp_args: per_packet_arguments,
  ),
  dependencies: ethernet_needs,
)
