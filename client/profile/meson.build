client_sources += files(
  'function_tree.c',
  'merger.c',
  'pprof/locations.c',
  'pprof/pprof.c',
  'pprof/stream.c',
  'profile.c',
  'raw_profile.c',
  'rebalance.c',
)
client_dependencies += [dependency('zlib')]
