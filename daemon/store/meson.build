daemon_sources += files('chunk.c', 'item.c', 'open_buffer.c', 'splitter.c', 'store.c')
