client_sources += files(
  'function_tree.c',
  'merger.c',
  'pprof/pprof_locations.c',
  'pprof/pprof.c',
  'pprof/pprof_stream.c',
  'profile.c',
  'raw_profile.c',
  'rebalance.c',
)
client_dependencies += [dependency('zlib')]
