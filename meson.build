project(
  'dpdk-ipoib', 'cpp',
  version: '0.3.0',
  license: 'BSD-3-Clause',
  meson_version: '>=0.63',
  default_options: [
    'cpp_std=c++20',
    'buildtype=release',
    'warning_level=2',
  ],
)

add_project_arguments(
  '-DALLOW_EXPERIMENTAL_API',
  # DPDK's -march=corei7 would tune for Nehalem, whose BSF makes each turn of a loop over a mask
  # wait for the one before.
  '-mtune=generic',
  '-Wshadow',
  '-Wno-missing-field-initializers',  # designated initialisers leave defaults out
  language: 'cpp',
)

compiler = meson.get_compiler('cpp')
if compiler.get_id() == 'gcc'
  # GCC 12 reports an overflow that cannot happen in fmt 9's parser, even in a system header.
  add_project_arguments('-Wno-stringop-overflow', language: 'cpp')
  # From 13 on, it takes a view of one argument for a reference into any other that is a temporary.
  add_project_arguments(compiler.get_supported_arguments('-Wno-dangling-reference'), language: 'cpp')
endif

# From 1.3 on, Meson has libstdc++ check every index, which the workers' loops would pay for.
if meson.version().version_compare('>=1.3') and get_option('optimization') not in ['0', 'g', '1']
  add_project_arguments('-U_GLIBCXX_ASSERTIONS', language: 'cpp')
endif

# For the workers' code. GCC copies a burst's arrays by REP MOVS, which is slow to start.
per_packet_arguments = compiler.get_supported_arguments('-mstringop-strategy=libcall')

# For option parsing and JSON, which are slow to compile and never in a hurry.
unhurried = ['optimization=1']

dpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system')
fmt = dependency('fmt', include_type: 'system')
json = dependency('nlohmann_json')
threads = dependency('threads')

subdir('lib')
subdir('drivers')
subdir('app')
subdir('examples')
subdir('packaging')
subdir('test/libmlx5')
if has_benchmark
  subdir('test/bench')
endif
if get_option('tests')
  subdir('test')
  # For the linters, which see only what a build with every feature compiles.
  static_library(
    'left-out',
    'app/bench/cost/bare_scan_left_out.cpp',
    'drivers/xdp/left_out.cpp',
    'lib/datapath/policy/patterns_left_out.cpp',
    dependencies: [bench, policy, xdp],
    build_by_default: false,
  )
endif
