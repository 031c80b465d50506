kernel_settings = declare_dependency(
  link_with: static_library(
    'ipoib-kernel-settings',
    'cookie_table.cpp',
    'ipsec_policies.cpp',
    'nft_batch.cpp',
    'subscription.cpp',
    'traffic_control.cpp',
    dependencies: kernel,
  ),
  dependencies: kernel,
)
