client_sources += files(
  'sample_fields.c',
  'sample_json.c',
  'sample_members.c',
  'sample_text.c',
)
