daemon_sources += files('capture.c', 'queries.c', 'status.c', 'wall_clock.c')
