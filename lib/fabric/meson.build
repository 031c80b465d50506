fabric_needs = [wire]
fabric_library = static_library(
  'ipoib-fabric',
  'connections.cpp',
  'connections_closing.cpp',
  'connections_incoming.cpp',
  'connections_outgoing.cpp',
  'groups.cpp',
  'groups_joining.cpp',
  'paths.cpp',
  'refusal.cpp',
  'sa_client.cpp',
  'traps.cpp',
  include_directories: headers,
  dependencies: fabric_needs,
)
fabric = declare_dependency(
  link_with: fabric_library,
  include_directories: headers,
  dependencies: fabric_needs,
)
