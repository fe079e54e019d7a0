client_sources += files(
  'sample_fields.c',
  'sample_json.c',
  'sample_text.c',
  'scan.c',
)
