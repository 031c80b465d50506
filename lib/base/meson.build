base_needs = [lib_headers, fmt, threads]
base = declare_dependency(
  link_with: static_library(
    'ipoib-base',
    'background.cpp',
    'event_loop.cpp',
    'fmt_instance.cpp',
    'helper_cpus.cpp',
    'log.cpp',
    'spool.cpp',
    'sliced_job.cpp',
    'system_files.cpp',
    dependencies: base_needs,
  ),
  dependencies: base_needs,
)
