# A folder uses only those before it, and none of them sees drivers/ or app/.
lib_headers = declare_dependency(include_directories: '.')

subdir('base')
subdir('protocol')
subdir('config')
subdir('linux')
subdir('device')
subdir('datapath')
subdir('control')
subdir('manage')
