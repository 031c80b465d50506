ethernet_needs = [offload, config, kernel, compiler.find_library('rte_net_bond')]
ethernet = declare_dependency(
  link_with: static_library(
    'ipoib-ethernet',
    'background_retry.cpp',
    'dpdk_device.cpp',
    'eal_options.cpp',
    'ethdev.cpp',
    'ethdev_events.cpp',
    'ethtool.cpp',
    'framed_port.cpp',
    'framer.cpp',
    'kernel_interface.cpp',
    'nic.cpp',
    'packet_device.cpp',
    'packet_socket.cpp',
    'pci.cpp',
    'rx_interrupt.cpp',
    dependencies: ethernet_needs,
    cpp_args: per_packet_arguments,
  ),
  dependencies: ethernet_needs,
)
