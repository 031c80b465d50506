test(
  'kernel',
  executable(
    'kernel-test',
    'administrator_test.cpp',
    'kernel_ipoib_test.cpp',
    'links_test.cpp',
    'messages_test.cpp',
    'mirror_test.cpp',
    'namespace_test.cpp',
    'neighbours_test.cpp',
    'silent_changes_test.cpp',
    dependencies: [kernel, gtest_main],
    override_options: test_options,
  ),
  protocol: 'gtest',
  timeout: 180,
)
