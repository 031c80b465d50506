api_needs = [base, json]
api = declare_dependency(
  link_with: static_library(
    'ipoib-api',
    'client.cpp',
    'connection.cpp',
    'listener.cpp',
    'listing.cpp',
    'protocol.cpp',
    'server.cpp',
    'slow_calls.cpp',
    'socket_path.cpp',
    dependencies: api_needs,
  ),
  dependencies: api_needs,
)
