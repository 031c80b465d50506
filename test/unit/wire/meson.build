test(
  'wire',
  executable(
    'wire_test',
    'address_test.cpp',
    'arp_nd_test.cpp',
    'ip_capture_test.cpp',
    'ip_test.cpp',
    'membership_test.cpp',
    'property_test.cpp',
    dependencies: [gtest_main, rapidcheck, captures, wire],
    override_options: test_options,
  ),
  env: {'RC_PARAMS': 'seed=1 max_success=500'},
  protocol: 'gtest',
)

test(
  'mad',
  executable(
    'mad_test',
    'mad_test.cpp',
    dependencies: [gtest_main, captures, wire],
    override_options: test_options,
  ),
  protocol: 'gtest',
)
