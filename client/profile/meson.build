client_sources += files(
  'merger.c',
  'column.c',
  'function_tree.c',
  'pprof/locations.c',
  'pprof/pprof.c',
  'pprof/stream.c',
  'profile.c',
  'row_table.c',
)
client_dependencies += [dependency('zlib')]
