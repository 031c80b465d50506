cli11 = dependency('CLI11', include_type: 'system')

has_benchmark = get_option('benchmark').allowed()
summary('benchmark', has_benchmark, bool_yn: true)
if has_benchmark
  subdir('bench')
endif
subdir('ctl')
subdir('daemon')
subdir('library')
