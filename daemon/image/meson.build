daemon_sources += files(
  'block_cache.c',
  'debug_info.c',
  'elf_dwarf.c',
  'elf_file.c',
  'elf_reader.c',
  'elf_symbols.c',
  'functions.c',
  'go_roles.c',
  'go_symbols.c',
  'image.c',
  'kernel.c',
  'kernel_tables.c',
  'module.c',
  'patch_sites.c',
  'plt.c',
  'ranges.c',
  'registry.c',
  'reservation.c',
  'symbols.c',
  'unwind_tables.c',
)

daemon_dependencies += [dependency('libelf'), dependency('liblzma')]
