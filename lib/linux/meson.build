kernel_needs = [wire, dependency('libmnl')]
kernel = declare_dependency(
  link_with: static_library(
    'ipoib-kernel',
    'administrator.cpp',
    'forwarding.cpp',
    'answer_settings.cpp',
    'inventory.cpp',
    'kernel_ipoib.cpp',
    'link_store.cpp',
    'links.cpp',
    'listed_rule.cpp',
    'mark.cpp',
    'memberships.cpp',
    'mend_addresses.cpp',
    'mend_kernel_ipoib.cpp',
    'mend_links.cpp',
    'mend_routes.cpp',
    'messages.cpp',
    'mirror.cpp',
    'neighbours.cpp',
    'netlink.cpp',
    'pass.cpp',
    'netlink_thread.cpp',
    'network_state.cpp',
    'nexthop_store.cpp',
    'route_store.cpp',
    'rule_store.cpp',
    'subnet_rules.cpp',
    'tap.cpp',
    'tap_neighbours.cpp',
    dependencies: kernel_needs,
  ),
  dependencies: kernel_needs,
)

subdir('netfilter')
subdir('settings')
