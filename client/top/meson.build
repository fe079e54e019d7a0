client_programs += {
  'name': 'top',
  'summary': 'show the hottest functions and threads as they are decoded',
  'sources': files('main.c', 'page.c', 'screen.c', 'threads.c'),
  'dependencies': [live, dependency('ncursesw', include_type: 'system')],
}
