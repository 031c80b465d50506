datapath_needs = [packets]
datapath_library = static_library(
  'ipoib-datapath',
  'arena.cpp',
  'crew.cpp',
  'egress.cpp',
  'epochs.cpp',
  'fast_path.cpp',
  'fib_lookup.cpp',
  'forwarder.cpp',
  'header_check.cpp',
  'neighbour_table.cpp',
  'peer_index.cpp',
  'policer.cpp',
  'prefix_trie.cpp',
  'replies.cpp',
  'reverse_path.cpp',
  'route_table.cpp',
  'services.cpp',
  'tracing.cpp',
  'worker.cpp',
  include_directories: headers,
  dependencies: datapath_needs,
)
datapath = declare_dependency(
  link_with: datapath_library,
  include_directories: headers,
  dependencies: datapath_needs,
)
