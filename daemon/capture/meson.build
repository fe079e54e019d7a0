daemon_sources += files('capture.c', 'changes.c', 'queries.c', 'status.c', 'wall_clock.c')
