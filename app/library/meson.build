public_headers = include_directories('include')
engine_library = shared_library(
  'dpdk-ipoib',
  'attachment.cpp',
  'engine.cpp',
  'host_queue.cpp',
  include_directories: [public_headers, '..'],
  dependencies: [daemon, drivers],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  version: meson.project_version(),
  install: true,
)
# What an application gets, and no more.
public_api = declare_dependency(
  link_with: engine_library,
  include_directories: public_headers,
  dependencies: dpdk,
)

install_subdir('include/dpdk-ipoib', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  name: 'dpdk-ipoib',
  description: 'IP over InfiniBand on DPDK',
  libraries: ['-L${libdir}', '-ldpdk-ipoib'],
  requires: 'libdpdk',
)
