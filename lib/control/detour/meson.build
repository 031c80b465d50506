detour_sources = files(
  'cookie_keeper.cpp',
  'detour_log.cpp',
  'detours.cpp',
  'linux_settings.cpp',
  'settings_watch.cpp',
)
