render_library = static_library('ipoib-render', 'render.cpp', include_directories: '..', dependencies: api)
render = declare_dependency(
  link_with: render_library,
  include_directories: include_directories('..'),
  dependencies: api,
)

ctl = executable(
  'dpdk-ipoib-ctl',
  'main.cpp',
  dependencies: [render, dependency('CLI11', include_type: 'system')],
  install: true,
)
