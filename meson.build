project(
  'auxtraced',
  'c',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  cc.get_supported_arguments(
    # Lets the compiler inline a file's public functions into the rest of that file.
    '-fno-semantic-interposition',
    '-Wconversion',
    '-Wno-sign-conversion',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wpointer-arith',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
  ),
  language: 'c',
)

glib = dependency('glib-2.0', version: '>= 2.74', include_type: 'system')
inih = dependency('inih')
jansson = dependency('jansson', version: '>= 2.14')
threads = dependency('threads')

prefix = get_option('prefix')
bindir = prefix / get_option('bindir')
config_path = prefix / get_option('sysconfdir') / 'auxtraced.conf'
default_socket = '/run/auxtraced/socket'

build_config = configuration_data()
build_config.set_quoted('AUXTRACE_VERSION', meson.project_version())
build_config.set_quoted('AUXTRACE_DEFAULT_SOCKET', default_socket)
build_config.set_quoted('AUXTRACE_DEFAULT_CONFIG', config_path)
configure_file(output: 'build_config.h', configuration: build_config)

# Includes are written from the top of the tree: "daemon/image/image.h".
top = include_directories('.')

subdir('proto')
subdir('daemon')
subdir('client')

# Both programs are built here, side by side, which is where auxtrace looks for its daemon.
executable('auxtrace', client_main, dependencies: client, install: true)
executable('auxtraced', daemon_main, dependencies: daemon, install: true)

install_data('conf/auxtraced.conf', install_dir: get_option('sysconfdir'))

foreach folder : ['systemd', 'tests']
  subdir(folder)
endforeach
