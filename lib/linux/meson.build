kernel_needs = [wire, dependency('libmnl')]
kernel = declare_dependency(
  link_with: static_library(
    'ipoib-kernel',
    'kernel_ipoib.cpp',
    'links.cpp',
    'memberships.cpp',
    'messages.cpp',
    'mirror.cpp',
    'neighbours.cpp',
    'netlink.cpp',
    'route_store.cpp',
    'subnet_rules.cpp',
    dependencies: kernel_needs,
  ),
  dependencies: kernel_needs,
)
