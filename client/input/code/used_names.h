/*
 * The daemon knows code with no build ID by its name alone, so other code needs another name. This
 * remembers the names that have been used, in bounded memory. Not thread-safe.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct used_names;

struct used_names *used_names_new(void);
void used_names_free(struct used_names *names);

/*
 * The number that is kept with the name, which starts as `first`. Once very many names have been
 * used, the result is NULL for a new one, which must then be taken as used before.
 */
uint64_t *used_names_find(struct used_names *names, const char *name, uint64_t first);

/* Whether the name is the claimant's, as it is for the first to ask. */
static inline bool used_names_claim(struct used_names *names, const char *name, uint64_t claimant)
{
    const uint64_t *first = used_names_find(names, name, claimant);
    return first && *first == claimant;
}
