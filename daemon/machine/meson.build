daemon_sources += files(
  'files.c',
  'machine.c',
  'mapping_tree.c',
  'pokes.c',
  'schedule.c',
  'sideband.c',
  'space.c',
  'tasks.c',
)
