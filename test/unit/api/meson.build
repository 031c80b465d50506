test(
  'api',
  executable(
    'api-test',
    'ctl_test.cpp',
    'server_test.cpp',
    cpp_args: '-DCTL_PROGRAM="@0@"'.format(ctl.full_path()),
    dependencies: [gtest_main, commands],
    override_options: test_options,
  ),
  depends: ctl,
  suite: 'unit',
  timeout: 120,
)
