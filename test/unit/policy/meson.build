test(
  'policy',
  executable(
    'policy-test',
    'rule_matcher_test.cpp',
    'spelling_test.cpp',
    dependencies: [eal_main, policy],
    override_options: test_options,
  ),
  protocol: 'gtest',
  timeout: 120,
)
