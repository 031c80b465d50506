wire_needs = [base]
wire = declare_dependency(
  link_with: static_library(
    'ipoib-wire',
    'arp.cpp',
    'cm.cpp',
    'dhcp.cpp',
    'icmp.cpp',
    'infiniband.cpp',
    'ip.cpp',
    'ip_address.cpp',
    'link_address.cpp',
    'mad.cpp',
    'membership.cpp',
    'nd.cpp',
    'protocols.cpp',
    'proxy_mark.cpp',
    'sa.cpp',
    'tcp.cpp',
    dependencies: wire_needs,
  ),
  dependencies: wire_needs,
)
