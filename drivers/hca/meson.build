ibverbs = dependency('libibverbs', include_type: 'system')
hca = declare_dependency(include_directories: headers, dependencies: [wire, ibverbs])
