daemon_needs = [control, api, json]
daemon_library = static_library(
  'ipoib-daemon',
  'daemon.cpp',
  'devices.cpp',
  'eal.cpp',
  'reports.cpp',
  'runner.cpp',
  include_directories: headers,
  dependencies: daemon_needs,
)
daemon = declare_dependency(
  link_with: daemon_library,
  include_directories: headers,
  dependencies: daemon_needs,
)
