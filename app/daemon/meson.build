daemon_program = executable(
  'dpdk-ipoib',
  'main.cpp',
  dependencies: [daemon, cli11],
  override_options: unhurried,
  install: true,
)
