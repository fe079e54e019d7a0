daemon_sources += files(
  'blob.c',
  'budget.c',
  'fault.c',
  'heap.c',
  'library.c',
  'lock.c',
  'log.c',
  'name.c',
  'pool.c',
)

daemon_dependencies += cc.find_library('dl', required: false)
