# For suites that need DPDK.
eal_main = declare_dependency(
  link_with: static_library(
    'eal-main',
    'eal_main.cpp',
    cpp_args: get_option('b_sanitize') == 'thread' ? ['-DIPOIB_THREAD_SANITIZER'] : [],
    include_directories: test_headers,
    dependencies: [gtest, device],
    override_options: test_options,
  ),
  include_directories: test_headers,
  dependencies: [gtest, device],
)

# For suites that compare a codec with tshark.
captures_needs = [wire, dependency('libpcap')]
captures = declare_dependency(
  link_with: static_library(
    'captures',
    'captures.cpp',
    include_directories: test_headers,
    dependencies: captures_needs,
    override_options: test_options,
  ),
  include_directories: test_headers,
  dependencies: captures_needs,
)
