# Without DPDK, so that dpdk-ipoib-ctl can examine a host on which no daemon runs.
doctor_needs = [config, hca, json]
doctor_library = static_library(
  'ipoib-doctor',
  'finding.cpp',
  'host.cpp',
  'idle_host.cpp',
  'ports.cpp',
  'system_files.cpp',
  include_directories: headers,
  dependencies: doctor_needs,
  override_options: unhurried,
)
doctor = declare_dependency(
  link_with: doctor_library,
  include_directories: headers,
  dependencies: doctor_needs,
)
