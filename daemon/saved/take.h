/* Makes an excerpt of a span of history. For workers. */
#pragma once

#include "daemon/pass/history/start.h"
#include "daemon/saved/excerpt.h"

/*
 * The start must be complete. The excerpt shares its chunks' bytes, and the user whose budget this
 * is holds its images. It fails if that user has no room for them.
 */
struct excerpt *excerpt_take(const struct pass_start *start, struct budget *budget, GError **error);
