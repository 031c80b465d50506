bench_program = executable(
  'dpdk-ipoib-bench',
  'main.cpp',
  include_directories: '..',
  dependencies: [daemon, cli11],
  install: true,
)
