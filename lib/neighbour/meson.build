neighbour_needs = [wire]
neighbour_library = static_library(
  'ipoib-neighbour',
  'admission.cpp',
  'cache.cpp',
  'own_addresses.cpp',
  'resolver.cpp',
  'sender.cpp',
  'spreader.cpp',
  'steering.cpp',
  include_directories: headers,
  dependencies: neighbour_needs,
)
neighbour = declare_dependency(
  link_with: neighbour_library,
  include_directories: headers,
  dependencies: neighbour_needs,
)
