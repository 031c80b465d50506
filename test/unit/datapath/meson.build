test(
  'tables',
  executable(
    'tables-test',
    'drop_reasons_test.cpp',
    'tables_test.cpp',
    dependencies: [gtest_main, datapath],
    override_options: test_options,
  ),
  # Not the gtest protocol, which would write its report into this folder.
  workdir: meson.project_source_root(),
)

# Also built with ThreadSanitizer, which is what it is for.
test(
  'races',
  executable('races-test', 'races_test.cpp', dependencies: [eal_main, datapath]),
  protocol: 'gtest',
)
