base_needs = [fmt, threads]
base_library = static_library(
  'ipoib-base',
  'event_loop.cpp',
  'fmt_instance.cpp',
  'log.cpp',
  include_directories: headers,
  dependencies: base_needs,
)
base = declare_dependency(
  link_with: base_library,
  include_directories: headers,
  dependencies: base_needs,
)
