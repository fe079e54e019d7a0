library_sources = files('agent.c', 'encode.c', 'gather.c', 'transfer.c')

# auxtrace has the same code linked in, so that it starts sooner and runs from anywhere.
client_sources += library_sources

version_script = meson.current_source_dir() / 'auxtrace.map'
libauxtrace = shared_library(
  'auxtrace',
  library_sources + connection_sources,
  dependencies: proto,
  link_args: '-Wl,--version-script=' + version_script,
  link_depends: version_script,
  version: meson.project_version(),
  soversion: '0',
  install: true,
)
install_headers('auxtrace.h')

# A flag in place of the target keeps the private dependencies out of the file.
import('pkgconfig').generate(
  name: 'auxtrace',
  description: 'Feeds Arm CoreSight trace to the auxtraced daemon',
  libraries: ['-L${libdir}', '-lauxtrace'],
)
