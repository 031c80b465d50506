if compiler.get_id() != 'clang'
  subdir_done()
endif

foreach name : ['host', 'mads', 'packets']
  executable(
    name + '-fuzzer',
    name + '_fuzzer.cpp',
    dependencies: site,
    link_args: '-fsanitize=fuzzer',
  )
endforeach
