client_programs += {
  'name': 'forward',
  'summary': 'push new profile data to Pyroscope at intervals',
  'sources': files('credentials.c', 'forwarder.c', 'main.c', 'outbox.c', 'poster.c', 'push.c'),
  'dependencies': [live, dependency('libcurl', version: '>= 7.85', include_type: 'system')],
}
