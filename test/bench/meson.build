executable('two-hosts', 'two_hosts.cpp', dependencies: daemon, build_by_default: false)
