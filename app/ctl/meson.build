# Apart from main.cpp, so that CLI11 is compiled once and for that file alone.
commands_needs = [api]
commands = declare_dependency(
  link_with: static_library(
    'ipoib-commands',
    'command.cpp',
    'commands.cpp',
    'drain.cpp',
    'render.cpp',
    include_directories: '..',
    dependencies: commands_needs,
    override_options: unhurried,
  ),
  include_directories: include_directories('..'),
  dependencies: commands_needs,
)

ctl = executable(
  'dpdk-ipoib-ctl',
  'main.cpp',
  dependencies: [commands, cli11],
  override_options: unhurried,
  install: true,
)
