test(
  'fabric',
  executable(
    'fabric_test',
    'cm_node.cpp',
    'connections_test.cpp',
    'groups_test.cpp',
    'model_sa.cpp',
    'paths_test.cpp',
    'sa_client_test.cpp',
    dependencies: [gtest_main, fabric],
    override_options: test_options,
  ),
  protocol: 'gtest',
  timeout: 180,
)
