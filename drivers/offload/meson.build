# The offloads of the virtio-net header, which packet sockets, TAP and virtio all have.
offload_needs = [driver_base, device]
offload = declare_dependency(
  link_with: static_library(
    'ipoib-offload',
    'frame_layout.cpp',
    'gro.cpp',
    'gso.cpp',
    'offload.cpp',
    'partial_checksum.cpp',
    'sctp.cpp',
    dependencies: offload_needs,
    cpp_args: per_packet_arguments,
  ),
  dependencies: offload_needs,
)
