client_sources += files(
  'bursts.c',
  'check.c',
  'child.c',
  'coresight/coresight_driver.c',
  'host.c',
  'missed_exits.c',
  'pacer.c',
  'perf_command.c',
  'perf_control.c',
  'perf_process.c',
  'trace_hardware.c',
)
