forward_sources = files(
  'backoff.c',
  'baselines.c',
  'canonical.c',
  'credentials.c',
  'forwarder.c',
  'intake.c',
  'migration.c',
  'piece.c',
  'poster.c',
  'pyroscope.c',
  'queue.c',
  'server_limits.c',
  'slices.c',
  'state.c',
  'upload_batch.c',
  'uploader.c',
)
forward_dependencies = [
  live,
  dependency('libcurl', version: '>= 7.85', include_type: 'system'),
  dependency('sqlite3'),
]
