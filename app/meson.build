cli11 = dependency('CLI11', include_type: 'system')

subdir('ctl')
subdir('daemon')
