client_sources += files(
  'command.c',
  'follow_samples.c',
  'history.c',
  'hurry.c',
  'options.c',
  'private_daemon.c',
  'progress_line.c',
  'query.c',
  'session.c',
)
