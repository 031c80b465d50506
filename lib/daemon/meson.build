subdir('monitoring')

daemon_needs = [control, inspect, api, doctor, monitoring, json, dependency('libsystemd')]
daemon_library = static_library(
  'ipoib-daemon',
  'checkup.cpp',
  'checkup_fabric.cpp',
  'daemon.cpp',
  'devices.cpp',
  'eal.cpp',
  'reports.cpp',
  'runner.cpp',
  'service_manager.cpp',
  'signals.cpp',
  include_directories: headers,
  dependencies: daemon_needs,
)
daemon = declare_dependency(
  link_with: daemon_library,
  include_directories: headers,
  dependencies: daemon_needs,
)
