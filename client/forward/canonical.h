/*
 * Gives the same text for JSON values that mean the same. The state's file name and its series are
 * hashes of such texts, so the form must not change. Any thread may call.
 */
#pragma once

#include <jansson.h>

/*
 * Returns JSON with sorted keys, in which each member that is an array is sorted and has no
 * repeats. The caller frees it.
 */
char *canonical_text(json_t *value);
