daemon_sources += files('capture.c', 'listing.c', 'queries.c', 'status.c', 'wall_clock.c')
