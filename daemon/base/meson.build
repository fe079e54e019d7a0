daemon_sources += files(
  'blob.c',
  'budget.c',
  'fault.c',
  'lock.c',
  'log.c',
  'name.c',
  'pool.c',
)
