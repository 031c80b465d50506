test(
  'config',
  executable(
    'config-test',
    'config_test.cpp',
    'mistakes_test.cpp',
    'published_test.cpp',
    cpp_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    dependencies: [gtest_main, config],
    override_options: test_options,
  ),
  suite: 'unit',
  timeout: 120,
)
