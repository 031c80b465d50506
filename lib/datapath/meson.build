datapath_needs = [device]
datapath = declare_dependency(
  link_with: static_library(
    'ipoib-datapath',
    'arena.cpp',
    'destination.cpp',
    'egress.cpp',
    'features.cpp',
    'fib_lookup.cpp',
    'forwarder.cpp',
    'fragments.cpp',
    'header_check.cpp',
    'icmp_responder.cpp',
    'mss_clamp.cpp',
    'multicast_router.cpp',
    'neighbour_table.cpp',
    'peer_index.cpp',
    'policer.cpp',
    'prefix_trie.cpp',
    'punter.cpp',
    'rcu.cpp',
    'reverse_path.cpp',
    'route_table.cpp',
    'slow_path.cpp',
    'validation.cpp',
    'worker.cpp',
    'workers.cpp',
    dependencies: datapath_needs,
    cpp_args: per_packet_arguments,
  ),
  dependencies: datapath_needs,
)

subdir('policy')
