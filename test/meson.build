assert(
  hyperscan.found() and has_xdp and has_benchmark,
  'the tests need the features hyperscan, xdp and benchmark',
)

gtest = [dependency('gtest'), dependency('gmock')]
gtest_main = [gtest, dependency('gtest_main')]
rapidcheck = compiler.find_library('rapidcheck')
test_headers = include_directories('.')
# Test code compiles several times faster unoptimised; the code under test is not affected.
test_options = ['optimization=0']

subdir('support')
subdir('unit/wire')
subdir('unit/config')
subdir('unit/fabric')
subdir('unit/neighbour')
subdir('unit/kernel')
subdir('unit/netfilter')
subdir('unit/api')
subdir('unit/hca')
subdir('unit/port')
subdir('unit/datapath')
subdir('unit/bench')
subdir('unit/policy')
subdir('unit/pools')
subdir('engine')
subdir('unit/sleep')
subdir('unit/net')
subdir('unit/operator')
subdir('unit/library')
subdir('fuzz')

# For test/tidy.sh.
llvm_config = find_program('llvm-config-19', required: false)
if llvm_config.found() and compiler.get_id() == 'clang'
  llvm_headers = run_command(llvm_config, '--includedir', check: true).stdout().strip()
  shared_module(
    'tidy-scope',
    'tidy_scope.cpp',
    cpp_args: ['-fno-rtti', '-fno-sanitize=all', '-fno-sanitize=fuzzer-no-link'],
    include_directories: include_directories(llvm_headers, is_system: true),
    override_options: ['b_sanitize=none', 'optimization=0'],
    build_by_default: false,
  )
endif
