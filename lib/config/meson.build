config_library = static_library(
  'ipoib-config',
  'config.cpp',
  'devices.cpp',
  'document.cpp',
  'interfaces.cpp',
  'network.cpp',
  'routes.cpp',
  'rules.cpp',
  'schema.cpp',
  'services.cpp',
  'sharing.cpp',
  'values.cpp',
  include_directories: headers,
  dependencies: [wire, dependency('tomlplusplus', include_type: 'system')],
)
config = declare_dependency(
  link_with: config_library,
  include_directories: headers,
  dependencies: wire,
)
