policy_needs = [config, datapath, dependency('libhs', include_type: 'system')]
policy_library = static_library(
  'ipoib-policy',
  'classifier.cpp',
  'headers.cpp',
  'judge.cpp',
  'patterns.cpp',
  'policy.cpp',
  'rule_set.cpp',
  include_directories: headers,
  dependencies: policy_needs,
)
policy = declare_dependency(
  link_with: policy_library,
  include_directories: headers,
  dependencies: policy_needs,
)
