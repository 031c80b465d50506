kernel_needs = [base, wire, dependency('libmnl')]
kernel_library = static_library(
  'ipoib-kernel',
  'links.cpp',
  'memberships.cpp',
  'messages.cpp',
  'mirror.cpp',
  'neighbours.cpp',
  'netlink.cpp',
  'route_store.cpp',
  include_directories: headers,
  dependencies: kernel_needs,
)
kernel = declare_dependency(
  link_with: kernel_library,
  include_directories: headers,
  dependencies: kernel_needs,
)
