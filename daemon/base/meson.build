daemon_sources += files(
  'blob.c',
  'budget.c',
  'fault.c',
  'log.c',
  'name.c',
  'pool.c',
)
