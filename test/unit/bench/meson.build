test(
  'bench',
  executable(
    'bench-test',
    'measuring_test.cpp',
    'reporting_test.cpp',
    dependencies: [gtest_main, traffic_logic],
    override_options: test_options,
  ),
  suite: 'unit',
)
