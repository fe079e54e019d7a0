daemon_sources += files(
  'code_writer.c',
  'json_writer.c',
  'line_groups.c',
  'locations.c',
  'profile_writer.c',
  'sample_sink.c',
  'sample_writer.c',
  'shared_slots.c',
  'stack_writer.c',
  'text_cache.c',
)
