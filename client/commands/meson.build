# Commands that are built into auxtrace, in the order of its help. NAME.c defines
# `const struct command NAME_command`.
client_commands = [
  'push',
  'samples',
  'stacks',
  'report',
  'status',
  'record',
  'watch',
  'clip',
  'save',
  'drop',
  'calls',
  'trace',
  'export',
]
foreach name : client_commands
  client_sources += files(name + '.c')
endforeach

# Commands whose libraries are slow to load. `auxtrace NAME` executes the program auxtrace-NAME,
# whose main() is in NAME.c.
client_programs = [
  {
    'name': 'top',
    'summary': 'show the hottest functions and threads as they are decoded',
    'sources': files('top.c') + top_sources,
    'dependencies': top_dependencies,
  },
  {
    'name': 'web',
    'summary': 'serve the dashboard, samples, pprof and metrics over HTTP',
    'sources': files('web.c') + web_sources,
    'dependencies': web_dependencies,
  },
  {
    'name': 'forward',
    'summary': 'push new profile data to Pyroscope at intervals',
    'sources': files('forward.c') + forward_sources,
    'dependencies': forward_dependencies,
  },
]
