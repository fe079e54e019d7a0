/*
 * Tells whether what someone typed is a function's name, however each is spelled. Any thread may
 * match, once nothing more is added.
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
 * Whether any of them stands for the name. `signature` is that with its parameters, or NULL.
 * What was typed may leave out parameters, template arguments and a clone's suffix, but no scope.
 */
bool spellings_match(const struct spellings *spellings, const char *name, const char *signature);
