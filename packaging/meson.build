prefix = get_option('prefix')
sysconfdir = prefix / get_option('sysconfdir')

libexecdir = prefix / get_option('libexecdir') / 'dpdk-ipoib'
folders = {'bindir': prefix / get_option('bindir'), 'libexecdir': libexecdir, 'sysconfdir': sysconfdir}

foreach source, target : {
  'dpdk-ipoib.service.in': ['lib/systemd/system', 'dpdk-ipoib.service'],
  'dpdk-ipoib-clean-up.service.in': ['lib/systemd/system', 'dpdk-ipoib-clean-up.service'],
  'clean-up-if-stopped.sh.in': [libexecdir, 'clean-up-if-stopped'],
  'dpdk-ipoib.rules.in': ['lib/udev/rules.d', '70-dpdk-ipoib.rules'],
}
  configure_file(input: source, output: target[1], configuration: folders, install_dir: target[0])
endforeach
install_data('is-our-interface.sh', rename: 'is-our-interface', install_dir: libexecdir)
install_data('05-dpdk-ipoib.link', '05-dpdk-ipoib.network', install_dir: 'lib/systemd/network')
install_data('networkd.conf', rename: '50-dpdk-ipoib.conf', install_dir: 'lib/systemd/networkd.conf.d')

foreach source, target : {
  'dpdk-ipoib.toml': 'dpdk-ipoib/dpdk-ipoib.toml',
  'dpdk-ipoib.default': 'default/dpdk-ipoib',
}
  meson.add_install_script('install-default.sh', files(source), sysconfdir / target)
endforeach

man_page = find_program('man-page.sh')
# A cross build runs the programs by the cross file's emulator.
wrapper = find_program('exe_wrapper', required: false)
emulator = wrapper.found() ? [wrapper] : []
pages = [[daemon_program, '8'], [ctl, '8']]
if has_benchmark
  pages += [[bench_program, '1']]
endif
foreach page : pages
  name = page[0].name()
  custom_target(
    input: '@0@.@1@.in'.format(name, page[1]),
    output: '@BASENAME@',
    command: [man_page, '@INPUT@', emulator, page[0]],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page[1],
  )
  install_data(
    'completion.bash',
    rename: name,
    install_dir: get_option('datadir') / 'bash-completion/completions',
  )
endforeach

# Laid out as in the source, so that the links between them hold.
documents = get_option('datadir') / 'doc/dpdk-ipoib'
install_data('../README.md', '../CHANGELOG.md', install_dir: documents)
install_subdir('../config', install_dir: documents)
install_subdir('../doc', install_dir: documents)
install_subdir('../examples', exclude_files: ['meson.build', 'quickstart.sh'], install_dir: documents)
