# The mock kernel stands in for functions of the C library, so its programs must export those.
libmlx5_adapters = declare_dependency(
  link_whole: static_library(
    'libmlx5-adapters',
    'adapters.cpp',
    'mock_kernel.cpp',
    cpp_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE'],  # which would rename them
    include_directories: '..',
    dependencies: [verbs, soft],
    build_by_default: false,
    override_options: ['unity=off'],
  ),
  link_args: '-rdynamic',
  include_directories: '..',
  dependencies: [verbs, soft],
)
