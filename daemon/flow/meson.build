daemon_sources += files(
  'flow.c',
  'gap.c',
)
