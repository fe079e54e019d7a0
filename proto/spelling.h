/*
 * Matches function names that a user typed against the names in symbols, allowing for the different
 * ways to spell a C++ name. Any thread may match, once nothing more is added.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct spellings;

struct spellings *spellings_new(void);
void spellings_free(struct spellings *spellings);
typedef struct spellings Spellings;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Spellings, spellings_free)

void spellings_add(struct spellings *spellings, const char *typed);

/*
 * Whether any typed name matches `name`. `signature` is the name with its parameters, or NULL. A
 * typed name may leave out parameters, template arguments and a clone's suffix, but not a scope.
 */
bool spellings_match(const struct spellings *spellings, const char *name, const char *signature);
