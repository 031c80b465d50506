# Single values, which devargs have too.
config_values_needs = [wire]
config_values = declare_dependency(
  link_with: static_library(
    'ipoib-config-values',
    'devices.cpp',
    'values.cpp',
    dependencies: config_values_needs,
  ),
  dependencies: config_values_needs,
)

config_needs = [config_values]
config = declare_dependency(
  link_with: static_library(
    'ipoib-config',
    'config.cpp',
    'document.cpp',
    'infiniband_ports.cpp',
    'interfaces.cpp',
    'network.cpp',
    'routes.cpp',
    'rules.cpp',
    'schema.cpp',
    'services.cpp',
    'sharing.cpp',
    dependencies: [config_needs, dependency('tomlplusplus', include_type: 'system')],
  ),
  dependencies: config_needs,
)
