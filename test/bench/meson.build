executable(
  'two-hosts',
  'two_hosts.cpp',
  dependencies: [daemon, drivers],
  build_by_default: false,
  implicit_include_directories: false,  # or the script beside it would be <compare>
)

executable(
  'virtio-cost',
  'virtio_cost.cpp',
  include_directories: include_directories('..'),
  dependencies: drivers,
  build_by_default: false,
  implicit_include_directories: false,
)

executable(
  'round-trip',
  'round_trip.cpp',
  dependencies: base,
  build_by_default: false,
  implicit_include_directories: false,
)

executable(
  'arp-wait',
  'arp_wait.cpp',
  dependencies: base,
  build_by_default: false,
  implicit_include_directories: false,
)

executable(
  'nat-load',
  'nat_load.cpp',
  dependencies: [base, wire],
  build_by_default: false,
  implicit_include_directories: false,
)

if not has_net_ipoib
  subdir_done()
endif

executable(
  'paced-burst',
  'paced_burst.cpp',
  dependencies: bench,
  build_by_default: false,
  implicit_include_directories: false,
)

executable(
  'cost-on-libmlx5',
  'cost_on_libmlx5.cpp',
  dependencies: [bench, libmlx5_adapters],
  build_by_default: false,
  implicit_include_directories: false,
)

shared_module(
  'timed_nic',
  'timed_nic.cpp',
  cpp_args: driver_arguments,
  link_args: '-Wl,--version-script=' + meson.project_source_root() / 'drivers/net/exports.map',
  dependencies: [model_nic, net],
  build_by_default: false,
  implicit_include_directories: false,
)
