client_sources += files(
  'compress.c',
  'duration.c',
  'output.c',
  'output_file.c',
  'row_table.c',
  'scanner.c',
  'shared_library.c',
  'terminal.c',
)
client_dependencies += [dependency('dl'), dependency('libzstd')]
