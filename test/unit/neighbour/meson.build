test(
  'neighbour',
  executable(
    'neighbour_test',
    'fixture.cpp',
    'linux_peers_test.cpp',
    'resolver_test.cpp',
    'scale_test.cpp',
    'steering_test.cpp',
    dependencies: [gtest_main, neighbour],
    override_options: test_options,
  ),
  protocol: 'gtest',
  timeout: 180,
)
