# libauxtrace needs only this part.
connection_sources = files('connection.c')

client_sources += connection_sources
client_sources += files(
  'capture_choice.c',
  'filter.c',
  'reply.c',
  'subscription.c',
  'summary.c',
)
