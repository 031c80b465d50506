test(
  'library',
  executable(
    'library-test',
    'library_test.cpp',
    dependencies: [eal_main, public_api, json],
    override_options: test_options,
  ),
  suite: 'unit',
)
