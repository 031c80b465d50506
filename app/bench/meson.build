subdir('traffic')

bench_program = executable(
  'dpdk-ipoib-bench',
  'main.cpp',
  include_directories: '..',
  dependencies: [daemon, traffic, cli11],
  install: true,
)
