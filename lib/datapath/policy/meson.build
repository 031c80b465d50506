hyperscan = dependency('libhs', include_type: 'system', required: get_option('hyperscan'))
summary('hyperscan', hyperscan.found(), bool_yn: true)

policy_needs = [config, datapath]
policy = declare_dependency(
  link_with: static_library(
    'ipoib-policy',
    'bit_vectors.cpp',
    'classifier.cpp',
    'headers.cpp',
    'policy.cpp',
    'ranges.cpp',
    'rule_matcher.cpp',
    'rule_set.cpp',
    'trie_size.cpp',
    hyperscan.found() ? 'patterns.cpp' : 'patterns_left_out.cpp',
    dependencies: [policy_needs, hyperscan],
  ),
  dependencies: [policy_needs, hyperscan.partial_dependency(link_args: true)],
)
