web_assets = custom_target(
  input: files(
    'assets/api.js',
    'assets/captures.js',
    'assets/dom.js',
    'assets/flame.js',
    'assets/format.js',
    'assets/functions.js',
    'assets/health.js',
    'assets/icon.svg',
    'assets/index.html',
    'assets/main.js',
    'assets/model.js',
    'assets/notices.js',
    'assets/page.css',
    'assets/panels.css',
    'assets/profile.js',
    'assets/rates.js',
    'assets/samples.js',
    'assets/threads.js',
  ),
  output: 'assets.c',
  command: [find_program('embed'), '@INPUT@'],
  capture: true,
)

web_sources = files(
  'access.c',
  'download.c',
  'encoder.c',
  'event_stream.c',
  'metrics.c',
  'page_api.c',
  'page_history.c',
  'page_tree.c',
  'pages.c',
  'response.c',
  'web_request.c',
  'web_server.c',
)
web_sources += web_assets
web_dependencies = [live, dependency('libevent_extra', include_type: 'system')]
