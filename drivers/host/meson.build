host_needs = [ethernet]
host = declare_dependency(
  link_with: static_library(
    'ipoib-host',
    'host_frames.cpp',
    'host_port.cpp',
    'tap_port.cpp',
    'virtio_device.cpp',
    'virtio_queue.cpp',
    'virtio_user_port.cpp',
    dependencies: host_needs,
    cpp_args: per_packet_arguments,
  ),
  dependencies: host_needs,
)
