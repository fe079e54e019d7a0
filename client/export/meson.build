client_sources += files(
  'call_listing.c',
  'call_order.c',
  'database.c',
  'feedback_edges.c',
  'feedback_formats.c',
  'flamegraph.c',
  'json_strings.c',
  'listing_json.c',
  'listing_text.c',
  'perfetto.c',
  'sample_log.c',
  'slices.c',
  'spool.c',
  'sql_ids.c',
  'sqlite.c',
  'stack_formats.c',
  'timeline.c',
)

# Only SQLite's header: database.c loads the library when it is needed.
client_dependencies += dependency('sqlite3').partial_dependency(compile_args: true, includes: true)

# Each file becomes a string constant, such as SCHEMA_SQL.
export_assets = configuration_data()
foreach name : ['flamegraph.js', 'schema.sql']
  text = import('fs').read(name).replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
  export_assets.set(name.underscorify().to_upper(), f'"@text@"')
endforeach
configure_file(output: 'assets.h', configuration: export_assets)
