subdir('traffic')

bench_program = executable(
  'dpdk-ipoib-bench',
  'main.cpp',
  'cost/command.cpp',
  'cost/ethernet_side.cpp',
  'cost/fabric_side.cpp',
  'cost/gateway.cpp',
  'cost/measure.cpp',
  'cost/rules.cpp',
  'cost/workload.cpp',
  include_directories: '..',
  dependencies: [daemon, traffic, cli11],
  install: true,
)
