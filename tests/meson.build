# Each tests/unit/test_*.c is a GLib test program, which tests/unit/test_unit.py runs.
# After adding one, run ./dev build or `meson setup --reconfigure`.
fs = import('fs')
unit_sources = run_command('find', 'unit', '-name', 'test_*.c', check: true).stdout().split()
foreach source : unit_sources
  test(fs.stem(source), executable(fs.stem(source), source, dependencies: [daemon, client]))
endforeach

subdir('fuzz')
