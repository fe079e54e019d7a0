/*
 * The replies to GetProfile that were recently shown to a page, compressed. A page draws a span of
 * time as the difference between two of them, and names them by number to download exactly what it
 * shows. Only the event loop's thread may call.
 */
#pragma once

#include <glib.h>

struct reply_cache;

struct reply_cache *reply_cache_new(void);
void reply_cache_free(struct reply_cache *cache);

/*
 * Keeps a copy of a GetProfile reply, and returns its number, which is not 0. `question` is the
 * call's parameters as text.
 */
unsigned reply_cache_add(struct reply_cache *cache, const char *question, const char *reply);

/* A copy of that reply, for the caller to free; NULL if it is no longer kept. */
char *reply_cache_find(const struct reply_cache *cache, unsigned number);
