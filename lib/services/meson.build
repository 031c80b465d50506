services_needs = [wire, fabric, neighbour]
services_library = static_library(
  'ipoib-services',
  'census.cpp',
  'dhcp_relay.cpp',
  'neighbour_proxy.cpp',
  'querier.cpp',
  'reporter.cpp',
  include_directories: headers,
  dependencies: services_needs,
)
services = declare_dependency(
  link_with: services_library,
  include_directories: headers,
  dependencies: services_needs,
)
