port_needs = [hca, dpdk, kernel, compiler.find_library('rte_net_bond')]
port_library = static_library(
  'ipoib-port',
  'buffers.cpp',
  'drop.cpp',
  'ethernet/dpdk_device.cpp',
  'ethernet/ethdev.cpp',
  'ethernet/ethernet_port.cpp',
  'ethernet/framer.cpp',
  'ethernet/kernel_interface.cpp',
  'ethernet/packet_device.cpp',
  'ethernet/packet_socket.cpp',
  'host/coalescer.cpp',
  'host/host_frames.cpp',
  'host/host_port.cpp',
  'host/offload.cpp',
  'host/segmenter.cpp',
  'host/tap_port.cpp',
  'host/virtio_user_port.cpp',
  include_directories: headers,
  dependencies: port_needs,
)
port = declare_dependency(
  link_with: port_library,
  include_directories: headers,
  dependencies: port_needs,
)
