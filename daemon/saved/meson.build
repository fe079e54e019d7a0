daemon_sources += files(
  'excerpt.c',
  'images.c',
  'install.c',
  'loader.c',
  'rows.c',
  'tables.c',
  'take.c',
)
