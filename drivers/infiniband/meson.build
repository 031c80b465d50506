verbs_needs = [
  driver_base,
  inventory,
  dependency('libnl-3.0', include_type: 'system'),
  ibverbs,
  dependency('libibumad', include_type: 'system'),
  dependency('libmlx5', include_type: 'system'),
]
verbs = declare_dependency(
  link_with: static_library(
    'ipoib-verbs',
    'mlx5/rings.cpp',
    'verbs/hw_counter.cpp',
    'verbs/mad_port.cpp',
    'verbs/overruns.cpp',
    'verbs/provider.cpp',
    'verbs/verbs_hca.cpp',
    dependencies: verbs_needs,
  ),
  dependencies: verbs_needs,
)

subdir('soft')

infiniband_needs = [config_values, device, verbs, soft]
infiniband = declare_dependency(
  link_with: static_library(
    'ipoib-infiniband',
    'adapters.cpp',
    'decapsulator.cpp',
    'pair_table.cpp',
    'queue.cpp',
    'receive_ring.cpp',
    'sender.cpp',
    dependencies: infiniband_needs,
    cpp_args: per_packet_arguments,
  ),
  dependencies: infiniband_needs,
)
