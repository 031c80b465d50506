subdir('link')

control_needs = [link_layer, config, policy, services, kernel, json]
control = declare_dependency(
  link_with: static_library(
    'ipoib-control',
    'engine.cpp',
    'file_routes.cpp',
    'interface_counters.cpp',
    'polled_queues.cpp',
    'runner.cpp',
    'topology.cpp',
    'ethernet/ethernet_interface.cpp',
    'ethernet/nic_port.cpp',
    'host/host_interface.cpp',
    'host/host_stack.cpp',
    'routing/next_hop_groups.cpp',
    'routing/vrf.cpp',
    'services/multicast_proxy.cpp',
    'services/proxy_arp.cpp',
    'services/relay.cpp',
    'services/services.cpp',
    'state/handover.cpp',
    'state/saved_state.cpp',
    'xdp/kernel_neighbours.cpp',
    'xdp/shared_interface.cpp',
    'xdp/shared_link.cpp',
    'xdp/xdp_routes.cpp',
    dependencies: control_needs,
  ),
  dependencies: control_needs,
)
