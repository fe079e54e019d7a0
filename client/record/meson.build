client_sources += files(
  'bursts.c',
  'check.c',
  'child.c',
  'departures.c',
  'hardware.c',
  'host.c',
  'link.c',
  'pacer.c',
  'perf_command.c',
  'perf_process.c',
)
