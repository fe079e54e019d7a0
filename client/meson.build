client_main = files('main.c')

# The folders add to these.
client_sources = []
client_dependencies = [proto, threads]

# The layers, lowest first. A folder includes only from those before it.
foreach folder : [
  'base',
  'rpc',
  'lib',
  'input',
  'record',
  'samples',
  'profile',
  'session',
  'export',
  'live',
  'top',
  'web',
  'forward',
  'commands',
]
  subdir(folder)
endforeach

client = declare_dependency(
  link_with: static_library('client', client_sources, dependencies: client_dependencies),
  dependencies: client_dependencies,
)

command_list = []
foreach name : client_commands
  command_list += f'BUILT_IN(@name@)'
endforeach
foreach program : client_programs
  command_list += 'SEPARATE(@0@, "@1@")'.format(program['name'], program['summary'])
  executable(
    'auxtrace-' + program['name'],
    program['sources'],
    dependencies: [client, program['dependencies']],
    install: true,
  )
endforeach
configure_file(output: 'command_list.h', configuration: {'COMMAND_LIST': ' '.join(command_list)})

# For -i, those programs look for the daemon beside themselves, where it is once installed.
run_command('ln', '-sfn', '../auxtraced', meson.current_build_dir() / 'auxtraced', check: true)
