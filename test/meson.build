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
subdir('unit/api')
subdir('unit/hca')
subdir('unit/port')
subdir('unit/datapath')
subdir('unit/bench')
subdir('unit/policy')
subdir('engine')
subdir('unit/sleep')
subdir('unit/net')
subdir('unit/operator')
subdir('unit/library')
subdir('fuzz')
