driver_base = declare_dependency(include_directories: '.', dependencies: wire)

subdir('infiniband')
subdir('offload')
subdir('ethernet')
subdir('host')
subdir('xdp')

drivers_needs = [infiniband, ethernet, host, xdp]
drivers = declare_dependency(
  link_with: static_library(
    'ipoib-drivers',
    'built_in.cpp',
    dependencies: drivers_needs,
  ),
  dependencies: drivers_needs,
)

subdir('net')
