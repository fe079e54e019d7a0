daemon_sources += files(
  'aliases.c',
  'demangling.c',
  'disassembly.c',
  'services/helper.c',
  'lines.c',
  'memo.c',
  'naming.c',
  'resolvers.c',
  'services/demangle.c',
  'services/disassemble.c',
  'services/lines.c',
  'services/service.c',
)

# Only helpers need these two libraries, and load them themselves.
foreach name : ['libdw', 'capstone']
  headers = dependency(name, include_type: 'system')
  daemon_dependencies += headers.partial_dependency(compile_args: true, includes: true)
endforeach

daemon_dependencies += [cc.find_library('iberty')]
