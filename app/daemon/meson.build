daemon_program = executable('dpdk-ipoib', 'main.cpp', dependencies: [daemon, cli11], install: true)
