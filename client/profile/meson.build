client_sources += files(
  'column.c',
  'function_tree.c',
  'merger.c',
  'pprof/locations.c',
  'pprof/pprof.c',
  'pprof/stream.c',
  'profile.c',
  'rebalance.c',
)
client_dependencies += [dependency('zlib')]
