daemon_sources += files('config.c')
