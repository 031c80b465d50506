ibverbs = dependency('libibverbs', include_type: 'system')

# Without DPDK or libibverbs, so that dpdk-ipoib-ctl can examine a host on which no daemon runs.
inventory_needs = [wire, ibverbs.partial_dependency(compile_args: true, includes: true)]
inventory = declare_dependency(
  link_with: static_library(
    'ipoib-inventory',
    'infiniband/inventory.cpp',
    'infiniband/port_diagnoses.cpp',
    'infiniband/select_port.cpp',
    dependencies: inventory_needs,
  ),
  dependencies: inventory_needs,
)

device_needs = [wire, dpdk, ibverbs, dependency('dl')]
device = declare_dependency(
  link_with: static_library(
    'ipoib-device',
    'buffers.cpp',
    'drop.cpp',
    'eal.cpp',
    'growing_pool.cpp',
    'infiniband/memory_keys.cpp',
    'infiniband/qp_states.cpp',
    'infiniband/queue_pair.cpp',
    'sleep.cpp',
    dependencies: device_needs,
    cpp_args: per_packet_arguments,
  ),
  dependencies: device_needs,
)
