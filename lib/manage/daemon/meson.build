daemon_needs = [api, engine_doctor, inspect, metrics, dependency('libsystemd')]
daemon = declare_dependency(
  link_with: static_library(
    'ipoib-daemon',
    'address_filter.cpp',
    'daemon.cpp',
    'listings.cpp',
    'reports.cpp',
    'service_manager.cpp',
    'signals.cpp',
    dependencies: daemon_needs,
  ),
  dependencies: daemon_needs,
)
