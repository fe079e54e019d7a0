/*
 * Decides whether a function is one that a user has named, by any of its aliases and spellings.
 * Verdicts are cached. Any worker may test.
 */
#pragma once

#include "daemon/image/functions.h"

struct symbol_filter;

/* From a set of names, as the user typed them. */
struct symbol_filter *symbol_filter_new(GHashTable *typed);
void symbol_filter_free(struct symbol_filter *filter);

/* The first test of a function may wait for a helper process. */
bool symbol_filter_takes_named(struct symbol_filter *filter, struct image *image,
                               const struct symbol *symbol);
bool symbol_filter_takes_unnamed(struct symbol_filter *filter, struct image *image,
                                 const struct function *function);
