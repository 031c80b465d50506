test(
  'operator',
  executable(
    'operator-test',
    'detour_plan_test.cpp',
    'doctor_fabric_test.cpp',
    'doctor_host_test.cpp',
    'log_test.cpp',
    'metrics_test.cpp',
    'monitor_test.cpp',
    'rates_test.cpp',
    'stalled_log_test.cpp',
    'watchdog_test.cpp',
    dependencies: [eal_main, site, commands],
    override_options: test_options,
  ),
  # Not the gtest protocol, which would write its report into this folder.
  workdir: meson.project_source_root(),
  suite: 'unit',
  timeout: 300,
)
