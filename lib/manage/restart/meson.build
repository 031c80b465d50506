restart = declare_dependency(
  link_with: static_library(
    'ipoib-restart',
    'channel.cpp',
    'descriptors.cpp',
    'handover.cpp',
    'parent.cpp',
    'predecessor.cpp',
    'program.cpp',
    'successor.cpp',
    dependencies: api,
    override_options: unhurried,
  ),
  dependencies: api,
)
