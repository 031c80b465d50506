wire_needs = [base]
wire_library = static_library(
  'ipoib-wire',
  'infiniband.cpp',
  'ip_address.cpp',
  'link_address.cpp',
  'mad.cpp',
  'sa.cpp',
  include_directories: headers,
  dependencies: wire_needs,
)
wire = declare_dependency(
  link_with: wire_library,
  include_directories: headers,
  dependencies: wire_needs,
)
