kernel_needs = [wire, dependency('libmnl')]
kernel = declare_dependency(
  link_with: static_library(
    'ipoib-kernel',
    'kernel_ipoib.cpp',
    'link_store.cpp',
    'links.cpp',
    'memberships.cpp',
    'messages.cpp',
    'mirror.cpp',
    'neighbours.cpp',
    'netlink.cpp',
    'netlink_thread.cpp',
    'network_state.cpp',
    'nexthop_store.cpp',
    'route_store.cpp',
    'subnet_rules.cpp',
    dependencies: kernel_needs,
  ),
  dependencies: kernel_needs,
)
