unit_dir = prefix / 'lib/systemd/system'

install_data('auxtraced.socket', install_dir: unit_dir)
configure_file(
  input: 'auxtraced.service.in',
  output: 'auxtraced.service',
  configuration: {'bindir': bindir},
  install_dir: unit_dir,
)

# An example, to be copied among the units and adjusted.
install_data(
  'auxtrace-record.service',
  install_dir: get_option('datadir') / 'doc/auxtrace/examples',
)

install_data('auxtrace.conf', install_dir: prefix / 'lib/sysusers.d')
