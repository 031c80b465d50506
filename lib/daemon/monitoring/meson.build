monitoring_needs = [control, dependency('libmicrohttpd', version: '>=0.9.73')]
monitoring = declare_dependency(
  link_with: static_library(
    'ipoib-monitoring',
    'exposition.cpp',
    'http_server.cpp',
    'listener.cpp',
    'metrics.cpp',
    'monitor.cpp',
    'sampler.cpp',
    'telemetry.cpp',
    include_directories: headers,
    dependencies: monitoring_needs,
  ),
  include_directories: headers,
  dependencies: monitoring_needs,
)
