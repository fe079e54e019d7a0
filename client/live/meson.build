# What top, web and forward share. It is not in the client library, so auxtrace loads no libevent.
libevent_core = dependency('libevent_core', version: '>= 2.1.12', include_type: 'system')
live = declare_dependency(
  link_with: static_library(
    'live',
    files(
      'channel.c',
      'compress.c',
      'observation.c',
      'interval.c',
      'labels.c',
      'query_queue.c',
      'live.c',
      'rebalance.c',
      'poll_result.c',
    ),
    dependencies: [proto, libevent_core, dependency('libzstd')],
    include_directories: top,
  ),
  dependencies: libevent_core,
)
