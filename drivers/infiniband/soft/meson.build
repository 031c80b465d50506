soft_needs = [driver_base, ibverbs]
soft = declare_dependency(
  link_with: static_library(
    'ipoib-soft',
    'administrator.cpp',
    'fabric.cpp',
    'generator.cpp',
    'groups.cpp',
    'host_connections.cpp',
    'host_link.cpp',
    'host_neighbours.cpp',
    'hosts.cpp',
    'ports.cpp',
    'qp_states.cpp',
    'queues.cpp',
    'rings.cpp',
    'sender.cpp',
    'soft_hca.cpp',
    'soft_hca_port.cpp',
    'soft_hca_rings.cpp',
    'subnet.cpp',
    'switch.cpp',
    dependencies: soft_needs,
  ),
  dependencies: soft_needs,
)

# Only for tests.
soft_faults_needs = [soft]
soft_faults = declare_dependency(
  link_with: static_library(
    'ipoib-soft-faults',
    'faults.cpp',
    dependencies: soft_faults_needs,
    build_by_default: false,
  ),
  dependencies: soft_faults_needs,
)
