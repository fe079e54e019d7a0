client_sources += files(
  'command.c',
  'follow_samples.c',
  'options.c',
  'private_daemon.c',
  'progress.c',
  'pushed.c',
  'query.c',
  'reconnect.c',
  'session.c',
)
