executable(
  'two-hosts',
  'two_hosts.cpp',
  dependencies: daemon,
  build_by_default: false,
  implicit_include_directories: false,  # or the script beside it would be <compare>
)

executable(
  'virtio-cost',
  'virtio_cost.cpp',
  include_directories: include_directories('..'),
  dependencies: port,
  build_by_default: false,
  implicit_include_directories: false,
)
