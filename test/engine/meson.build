site_needs = [
  daemon,
  drivers,
  soft_faults,
  compiler.find_library('rte_net_ring'),
  compiler.find_library('rte_bus_vdev'),
]
site = declare_dependency(
  link_with: static_library(
    'site',
    'ethernet_peers.cpp',
    'site.cpp',
    include_directories: test_headers,
    dependencies: site_needs,
    override_options: ['optimization=1'],
  ),
  include_directories: test_headers,
  dependencies: site_needs,
)

engine_test = executable(
  'engine-test',
  'adapter_test.cpp',
  'appliance_test.cpp',
  'connected_test.cpp',
  'dhcp_relay_test.cpp',
  'forwarding_test.cpp',
  'handover_test.cpp',
  'inspect_test.cpp',
  'large_table_test.cpp',
  'late_adapter_test.cpp',
  'listing_test.cpp',
  'multicast_test.cpp',
  'partition_test.cpp',
  'policy_test.cpp',
  'proxy_arp_test.cpp',
  'queues_test.cpp',
  'recovery_test.cpp',
  'reload_test.cpp',
  'simulation_test.cpp',
  dependencies: [eal_main, site, commands],
  override_options: test_options,
)
test('engine', engine_test, args: ['--gtest_filter=-Simulation*'], protocol: 'gtest', timeout: 300)
test('simulation', engine_test, args: ['--gtest_filter=Simulation*'], protocol: 'gtest', timeout: 300)

test(
  'drops',
  executable(
    'drops-test',
    'drops_test.cpp',
    dependencies: [eal_main, site],
    override_options: test_options,
  ),
  protocol: 'gtest',
  timeout: 120,
)

# Also built with ThreadSanitizer.
test(
  'threads',
  executable(
    'threads-test',
    'threads_test.cpp',
    dependencies: [eal_main, site],
    override_options: test_options,
  ),
  protocol: 'gtest',
  timeout: 300,
)
