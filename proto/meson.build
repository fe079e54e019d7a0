proto = declare_dependency(
  link_with: static_library(
    'proto',
    files('itrace.c', 'key_values.c', 'limit_effects.c', 'spelling.c', 'wire.c'),
    include_directories: top,
    dependencies: [glib, inih, jansson],
  ),
  include_directories: top,
  dependencies: [glib, jansson],
)

interface_file = files('org.auxtrace.varlink')
install_data(interface_file, install_dir: get_option('datadir') / 'auxtraced')

# The daemon serves the file's text.
text = import('fs').read(interface_file[0]).replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
configure_file(output: 'interface_text.h', configuration: {'INTERFACE_TEXT': f'"@text@"'})
