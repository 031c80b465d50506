datapath_needs = [device]
datapath = declare_dependency(
  link_with: static_library(
    'ipoib-datapath',
    'arena.cpp',
    'egress.cpp',
    'fast_path.cpp',
    'fib_lookup.cpp',
    'forwarder.cpp',
    'fragments.cpp',
    'header_check.cpp',
    'neighbour_table.cpp',
    'peer_index.cpp',
    'policer.cpp',
    'prefix_trie.cpp',
    'rcu.cpp',
    'replies.cpp',
    'reverse_path.cpp',
    'route_table.cpp',
    'services.cpp',
    'tracing.cpp',
    'worker.cpp',
    'workers.cpp',
    dependencies: datapath_needs,
    cpp_args: per_packet_arguments,
  ),
  dependencies: datapath_needs,
)

subdir('policy')
