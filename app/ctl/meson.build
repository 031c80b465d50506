render_library = static_library('ipoib-render', 'render.cpp', include_directories: '..', dependencies: api)
render = declare_dependency(
  link_with: render_library,
  include_directories: include_directories('..'),
  dependencies: api,
)

ctl = executable(
  'dpdk-ipoib-ctl',
  'main.cpp',
  dependencies: [render, cli11],
  override_options: unhurried,
  install: true,
)
