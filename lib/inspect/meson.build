inspect_needs = [control, api, json, dependency('libpcap')]
inspect_library = static_library(
  'ipoib-inspect',
  'capture.cpp',
  'explain.cpp',
  'inspector.cpp',
  'selection.cpp',
  'story.cpp',
  'trace.cpp',
  include_directories: headers,
  dependencies: inspect_needs,
)
inspect = declare_dependency(
  link_with: inspect_library,
  include_directories: headers,
  dependencies: inspect_needs,
)
