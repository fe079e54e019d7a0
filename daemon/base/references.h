/* For counts of references. Any thread may call. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* Adds one, unless the last has already gone. */
static inline bool references_try_to_add(atomic_uint *references)
{
    unsigned count = *references;
    while (count > 0 && !atomic_compare_exchange_weak(references, &count, count + 1))
        continue;
    return count > 0;
}
