# What the data path shares with the ports.
packets = declare_dependency(
  link_with: static_library('ipoib-packets', 'buffers.cpp', 'drop.cpp', dependencies: [wire, dpdk]),
  dependencies: [wire, dpdk],
)

# The XDP program for a shared NIC. The kernel's headers need the host's asm/ folder.
multiarch = host_machine.cpu_family() + '-linux-gnu'
divert_object = custom_target(
  input: 'shared/divert.bpf.c',
  output: 'divert.bpf.o',
  depend_files: 'shared/divert.h',
  command: [
    find_program('clang-19', 'clang'),
    ['-target', 'bpf', '-O2', '-g', '-fdebug-compilation-dir=.', '-Wall', '-Wextra', '-Werror'],
    ['-idirafter', '/usr/include' / multiarch],
    ['-c', '@INPUT@', '-o', '@OUTPUT@'],
  ],
)
divert_source = custom_target(
  input: divert_object,
  output: 'divert_object.cpp',
  command: [find_program('shared/embed.sh'), '@INPUT@'],
  capture: true,
)

port_needs = [
  hca,
  dpdk,
  packets,
  kernel,
  compiler.find_library('rte_net_bond'),
  dependency('libbpf'),
  dependency('libxdp'),
]
port_library = static_library(
  'ipoib-port',
  'ethernet/dpdk_device.cpp',
  'ethernet/ethdev.cpp',
  'ethernet/ethernet_port.cpp',
  'ethernet/ethtool.cpp',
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
  'host/virtio_device.cpp',
  'host/virtio_queue.cpp',
  'host/virtio_user_port.cpp',
  'ipoib/decapsulator.cpp',
  'ipoib/ipoib_queue.cpp',
  'ipoib/memory_keys.cpp',
  'ipoib/pair_table.cpp',
  'ipoib/qp_states.cpp',
  'ipoib/queue_pair.cpp',
  'ipoib/receive_ring.cpp',
  'ipoib/sender.cpp',
  'shared/shared_nic.cpp',
  'shared/xdp_program.cpp',
  'shared/xdp_queue.cpp',
  'shared/xdp_socket.cpp',
  divert_source,
  cpp_args: per_packet_arguments,
  include_directories: headers,
  dependencies: port_needs,
)
port = declare_dependency(
  link_with: port_library,
  include_directories: headers,
  dependencies: port_needs,
)
