/* What every answer about a capture's threads is made of. Any thread may call. */
#pragma once

#include "daemon/machine/machine.h"

#include <jansson.h>

/* NULL if the name is. */
const char *listing_text(const struct name *name);

/* These return new values. An ID below 0 is null. */
json_t *listing_id(int64_t id);
json_t *listing_thread(const struct thread *thread, struct thread_names names);
