services_needs = [fabric, neighbour]
services = declare_dependency(
  link_with: static_library(
    'ipoib-services',
    'dhcp_relay.cpp',
    'neighbour_proxy.cpp',
    'querier.cpp',
    'reporter.cpp',
    dependencies: services_needs,
  ),
  dependencies: services_needs,
)
