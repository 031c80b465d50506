datapath_needs = [packets]
datapath_library = static_library(
  'ipoib-datapath',
  'arena.cpp',
  'crew.cpp',
  'detours.cpp',
  'egress.cpp',
  'epochs.cpp',
  'fast_path.cpp',
  'forwarder.cpp',
  'neighbour_table.cpp',
  'policer.cpp',
  'prefix_trie.cpp',
  'replies.cpp',
  'route_table.cpp',
  'screening.cpp',
  'services.cpp',
  'worker.cpp',
  include_directories: headers,
  dependencies: datapath_needs,
)
datapath = declare_dependency(
  link_with: datapath_library,
  include_directories: headers,
  dependencies: datapath_needs,
)
