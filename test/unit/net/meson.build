if not has_net_ipoib
  subdir_done()
endif

net_test = executable(
  'net-test',
  'ethdev_test.cpp',
  'faults_test.cpp',
  'frames_test.cpp',
  'net_test.cpp',
  'tables_test.cpp',
  dependencies: [eal_main, net, soft_faults],
  override_options: test_options,
)
test('net', net_test, protocol: 'gtest', timeout: 300)
