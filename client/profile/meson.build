client_sources += files(
  'function_tree.c',
  'merger.c',
  'pprof/pprof_locations.c',
  'pprof/pprof.c',
  'pprof/pprof_samples.c',
  'pprof/pprof_stream.c',
  'profile.c',
  'profile_tables.c',
  'raw_profile.c',
  'report_layout.c',
  'tree_merger.c',
)
client_dependencies += [dependency('libisal')]
