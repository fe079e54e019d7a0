daemon_sources += files(
  'chunk.c',
  'chunk_memory.c',
  'item.c',
  'open_buffer.c',
  'splitter.c',
  'store.c',
)
