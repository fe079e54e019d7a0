/* The terminal, driven through ncurses. Only the event loop's thread may call. */
#pragma once

#include <event2/event.h>

#include "client/top/page.h"

struct top_screen;

/* It is given each key, 0 after a change of size, and 'q' if the terminal has gone. */
typedef void (*key_handler)(int key, void *user_data);

struct top_screen *screen_open(struct event_base *base, key_handler handler, void *user_data,
                               GError **error);
/* Leaves the terminal as it was found. */
void screen_close(struct top_screen *screen);

void screen_paint(const struct view *view);
