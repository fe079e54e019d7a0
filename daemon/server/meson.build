daemon_sources += files(
  'captures/capture_list.c',
  'captures/endings.c',
  'captures/image_room.c',
  'captures/attachments.c',
  'methods/bookmarks.c',
  'methods/changes.c',
  'methods/choices.c',
  'methods/dispatch.c',
  'methods/endings.c',
  'methods/fields.c',
  'methods/images.c',
  'methods/lifecycle.c',
  'methods/observe.c',
  'methods/queries.c',
  'methods/sideband.c',
  'methods/stack_samples.c',
  'methods/subscribe.c',
  'methods/trace.c',
  'methods/types.c',
  'server.c',
  'transport/listener.c',
  'transport/mailbox.c',
  'transport/peer.c',
  'transport/plain_json.c',
  'transport/receive_buffer.c',
  'transport/request.c',
  'transport/send_queue.c',
  'transport/systemd.c',
  'users.c',
)

daemon_dependencies += dependency('libevent_core')

# Only the header: the library is loaded if systemd has started the daemon.
daemon_dependencies += dependency('libsystemd').partial_dependency(compile_args: true, includes: true)
