cli11 = dependency('CLI11', include_type: 'system')

subdir('bench')
subdir('ctl')
subdir('daemon')
