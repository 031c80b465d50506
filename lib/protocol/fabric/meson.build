fabric_needs = [wire]
fabric = declare_dependency(
  link_with: static_library(
    'ipoib-fabric',
    'connections.cpp',
    'connections_closing.cpp',
    'connections_incoming.cpp',
    'connections_outgoing.cpp',
    'group_scanner.cpp',
    'groups.cpp',
    'groups_joining.cpp',
    'paths.cpp',
    'refusal.cpp',
    'sa_client.cpp',
    'static_rate.cpp',
    'traps.cpp',
    dependencies: fabric_needs,
  ),
  dependencies: fabric_needs,
)
