daemon_main = files('main.c')

# Each folder adds to these.
daemon_sources = []
daemon_dependencies = [proto, threads]

subdir('base')
subdir('arch')
subdir('image')
subdir('machine')
subdir('flow')
subdir('names')
subdir('decode')
subdir('replay')
subdir('store')
subdir('pass')
subdir('saved')
subdir('render')
subdir('capture')
subdir('config')
subdir('server')

daemon = declare_dependency(
  link_with: static_library('daemon', daemon_sources, dependencies: daemon_dependencies),
  dependencies: daemon_dependencies,
)
