# What the data path shares with the ports.
packets = declare_dependency(
  link_with: static_library('ipoib-packets', 'buffers.cpp', 'drop.cpp', dependencies: [wire, dpdk]),
  dependencies: [wire, dpdk],
)

port_needs = [hca, dpdk, packets, kernel, compiler.find_library('rte_net_bond')]
port_library = static_library(
  'ipoib-port',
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
  'ipoib/ipoib_queue.cpp',
  'ipoib/ipoib_receive.cpp',
  'ipoib/ipoib_send.cpp',
  'ipoib/memory_keys.cpp',
  'ipoib/qp_states.cpp',
  'ipoib/queue_pair.cpp',
  'ipoib/receive_ring.cpp',
  include_directories: headers,
  dependencies: port_needs,
)
port = declare_dependency(
  link_with: port_library,
  include_directories: headers,
  dependencies: port_needs,
)
