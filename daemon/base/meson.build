daemon_sources += files(
  'arena.c',
  'blob.c',
  'budget.c',
  'fault.c',
  'heap.c',
  'large_array.c',
  'library.c',
  'lock.c',
  'log.c',
  'name.c',
  'numbering.c',
  'pool.c',
  'shared_set.c',
)

daemon_dependencies += cc.find_library('dl', required: false)
