ibverbs = dependency('libibverbs', include_type: 'system')
ibumad = dependency('libibumad', include_type: 'system')
hca_needs = [wire, ibverbs, ibumad]
hca_library = static_library(
  'ipoib-hca',
  'verbs/inventory.cpp',
  'verbs/mad_port.cpp',
  'verbs/provider.cpp',
  'verbs/verbs_hca.cpp',
  include_directories: headers,
  dependencies: hca_needs,
)
hca = declare_dependency(
  link_with: hca_library,
  include_directories: headers,
  dependencies: hca_needs,
)
