test(
  'pools',
  executable(
    'pools-test',
    'pools_test.cpp',
    dependencies: [eal_main, link_layer],
    override_options: test_options,
  ),
  protocol: 'gtest',
  timeout: 120,
)
