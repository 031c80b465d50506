kernel_needs = [wire, dependency('libmnl')]
kernel = declare_dependency(
  link_with: static_library(
    'ipoib-kernel',
    'links.cpp',
    'memberships.cpp',
    'messages.cpp',
    'mirror.cpp',
    'neighbours.cpp',
    'netlink.cpp',
    'route_store.cpp',
    dependencies: kernel_needs,
  ),
  dependencies: kernel_needs,
)
