test(
  'sleep',
  executable(
    'sleep-test',
    'descriptors_test.cpp',
    'infiniband_test.cpp',
    'late_worker_test.cpp',
    'worker_test.cpp',
    dependencies: [eal_main, site],
    override_options: test_options,
  ),
  protocol: 'gtest',
  timeout: 120,
)
