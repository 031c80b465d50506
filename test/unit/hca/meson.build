test(
  'hca',
  executable(
    'hca_test',
    'administrator_test.cpp',
    'benchmark_path_test.cpp',
    'connections_test.cpp',
    'faults_test.cpp',
    'hosts_test.cpp',
    'rig.cpp',
    'strictness_test.cpp',
    'verbs_provider_test.cpp',
    dependencies: [gtest_main, verbs, soft_faults],
    override_options: test_options,
  ),
  protocol: 'gtest',
)

# A program of its own, since it stands in for functions of libibverbs and of the C library.
test(
  'verbs-port',
  executable(
    'verbs-port-test',
    'verbs_port_test.cpp',
    dependencies: [gtest_main, libmlx5_adapters],
    override_options: test_options,
  ),
  protocol: 'gtest',
)
