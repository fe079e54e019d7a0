# What top, web and forward share. It is not in the client library, so auxtrace loads no libevent.
libevent_core = dependency('libevent_core', version: '>= 2.1.12', include_type: 'system')
live = declare_dependency(
  link_with: static_library(
    'live',
    files(
      'channel.c',
      'interval.c',
      'labels.c',
      'live.c',
      
      'poll_result.c',
      'query_queue.c',
      'readings.c',
      'rebalance.c',
    ),
    dependencies: [proto, libevent_core],
    include_directories: top,
  ),
  dependencies: libevent_core,
)
