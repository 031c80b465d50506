port_needs = [hca, dpdk]
port_library = static_library(
  'ipoib-port',
  'buffers.cpp',
  'drop.cpp',
  include_directories: headers,
  dependencies: port_needs,
)
port = declare_dependency(
  link_with: port_library,
  include_directories: headers,
  dependencies: port_needs,
)
