# For the linters. Users, and test/installed.sh, build these against the installed library.
foreach name : ['marking_gateway', 'udp_echo']
  executable(name, name + '.cpp', dependencies: public_api, build_by_default: false)
endforeach
