subdir('traffic')

bench_headers = include_directories('..')
bench_needs = [daemon, drivers, cli11]
bench_sources = ['bare_eal.cpp', 'program.cpp']
bench_arguments = []

# `cost` brings an Ethernet driver, which takes DPDK's driver headers.
if has_net_ipoib
  model_nic = declare_dependency(
    link_whole: static_library(
      'ipoib-model-nic',
      'cost/model_nic.cpp',
      'cost/model_pmd.cpp',
      cpp_args: driver_arguments,
      include_directories: bench_headers,
      dependencies: [driver_base, device, vdev_bus],
    ),
    include_directories: bench_headers,
    dependencies: [driver_base, device, vdev_bus],
  )
  bench_sources += [
    'cost/command.cpp',
    'cost/ethernet_side.cpp',
    'cost/fabric_side.cpp',
    'cost/firewall.cpp',
    'cost/gateway.cpp',
    'cost/measure.cpp',
    'cost/rules.cpp',
    'cost/sections.cpp',
    'cost/source_rules.cpp',
    'cost/workload.cpp',
    hyperscan.found() ? 'cost/bare_scan.cpp' : 'cost/bare_scan_left_out.cpp',
  ]
  bench_needs += model_nic
  bench_arguments += '-DIPOIB_HAS_COST'
endif

bench = declare_dependency(
  link_with: static_library(
    'ipoib-bench',
    bench_sources,
    include_directories: bench_headers,
    dependencies: [daemon, drivers, cli11, hyperscan],
  ),
  include_directories: bench_headers,
  dependencies: bench_needs,
)

subdir('qualify')

bench_program = executable(
  'dpdk-ipoib-bench',
  'main.cpp',
  cpp_args: bench_arguments,
  dependencies: [bench, qualify, traffic],
  install: true,
)
