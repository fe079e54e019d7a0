/* Writes strings that recur as JSON, and escapes each only once. One thread at a time may call. */
#pragma once

#include "client/base/output.h"

GHashTable *json_strings_new(void);

/* The text is known by its address, so it must last as long as the table. NULL gives null. */
void json_strings_write(GHashTable *strings, struct output *output, const char *text);
