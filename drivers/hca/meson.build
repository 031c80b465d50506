ibverbs = dependency('libibverbs', include_type: 'system')
ibumad = dependency('libibumad', include_type: 'system')
hca_needs = [wire, ibverbs, ibumad, dependency('libmlx5', include_type: 'system')]
hca_library = static_library(
  'ipoib-hca',
  'soft/administrator.cpp',
  'soft/fabric.cpp',
  'soft/fabric_faults.cpp',
  'soft/generator.cpp',
  'soft/groups.cpp',
  'soft/host_connections.cpp',
  'soft/host_link.cpp',
  'soft/host_neighbours.cpp',
  'soft/hosts.cpp',
  'soft/qp_states.cpp',
  'soft/queues.cpp',
  'soft/rings.cpp',
  'soft/sender.cpp',
  'soft/soft_hca.cpp',
  'soft/soft_hca_port.cpp',
  'soft/soft_hca_rings.cpp',
  'soft/subnet.cpp',
  'soft/switch.cpp',
  'verbs/inventory.cpp',
  'verbs/mad_port.cpp',
  'verbs/mlx5_rings.cpp',
  'verbs/provider.cpp',
  'verbs/verbs_hca.cpp',
  include_directories: headers,
  dependencies: hca_needs,
)
hca = declare_dependency(
  link_with: hca_library,
  include_directories: headers,
  dependencies: hca_needs,
)
