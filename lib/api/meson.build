api_needs = [base, json]
api_library = static_library(
  'ipoib-api',
  'client.cpp',
  'connection.cpp',
  'listener.cpp',
  'protocol.cpp',
  'server.cpp',
  'socket_path.cpp',
  include_directories: headers,
  dependencies: api_needs,
)
api = declare_dependency(
  link_with: api_library,
  include_directories: headers,
  dependencies: api_needs,
)
