client_sources += files('builder.c', 'column.c', 'graph.c', 'pprof.c', 'profile.c', 'table.c')
client_dependencies += [dependency('zlib')]
