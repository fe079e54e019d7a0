/* Puts an excerpt into a new store. It may be from a file, so all is checked. For workers. */
#pragma once

#include "daemon/pass/history/start.h"
#include "daemon/saved/excerpt.h"

/* Whether the user has room for the excerpt's threads, mappings and streams. It takes nothing. */
bool excerpt_has_room(const struct excerpt *excerpt, GError **error);

/*
 * The store must have had no input, and belong to the excerpt's user. Returns the start for its
 * pass, with no reader. `dsos` may be NULL; else it gets the dso of each row of TABLE_FILES. After
 * a failure, the store can only be closed.
 */
struct pass_start *excerpt_install(const struct excerpt *excerpt, struct store *store,
                                   GPtrArray *dsos, GError **error);

/* For each of its images, whether decoding has reached one of those dsos. The caller frees it. */
bool *excerpt_find_reached(const struct excerpt *excerpt, const GPtrArray *dsos);
