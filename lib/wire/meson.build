wire_needs = [base]
wire_library = static_library(
  'ipoib-wire',
  'arp.cpp',
  'cm.cpp',
  'dhcp.cpp',
  'icmp.cpp',
  'infiniband.cpp',
  'ip.cpp',
  'ip_address.cpp',
  'link_address.cpp',
  'membership.cpp',
  'nd.cpp',
  'protocols.cpp',
  'proxy_mark.cpp',
  'tcp.cpp',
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
