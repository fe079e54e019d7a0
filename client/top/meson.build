top_sources = files('page.c', 'screen.c', 'top_sums.c', 'top_threads.c', 'top.c')
top_dependencies = [live, dependency('ncursesw', include_type: 'system')]
