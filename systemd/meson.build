unit_dir = prefix / 'lib/systemd/system'

install_data('auxtraced.socket', install_dir: unit_dir)
foreach unit : ['auxtraced.service', 'auxtrace-forward.service']
  configure_file(
    input: unit + '.in',
    output: unit,
    configuration: {'bindir': bindir},
    install_dir: unit_dir,
  )
endforeach

# An example, to be copied among the units and adjusted.
install_data(
  'auxtrace-record.service',
  install_dir: get_option('datadir') / 'doc/auxtrace/examples',
)

install_data('auxtrace.conf', install_dir: prefix / 'lib/sysusers.d')
