daemon_sources += files(
  'block_cache.c',
  'debug_info.c',
  'elf_file.c',
  'elf_reader.c',
  'elf_symbols.c',
  'functions.c',
  'image.c',
  'loan.c',
  'module.c',
  'plt.c',
  'registry.c',
  'symbols.c',
  'unwind_tables.c',
)

daemon_dependencies += [dependency('libelf'), dependency('liblzma')]
