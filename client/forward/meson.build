client_programs += {
  'name': 'forward',
  'summary': 'push new profile data to Pyroscope at intervals',
  'sources': files('credentials.c', 'forwarder.c', 'main.c', 'outbox.c', 'poster.c', 'push.c'),
  'dependencies': [live, dependency('libcurl', version: '>= 7.85', include_type: 'system')],
}

configure_file(
  input: meson.project_source_root() / 'systemd/auxtrace-forward.service.in',
  output: 'auxtrace-forward.service',
  configuration: {'bindir': bindir},
  install_dir: prefix / 'lib/systemd/system',
)
