daemon_sources += files(
  'capture.c',
  'changes.c',
  'clip.c',
  'followers.c',
  'queries.c',
  'status.c',
  'wall_clock.c',
)
