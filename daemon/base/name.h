/* Names from the traced system, escaped once so that samples can copy them into JSON. */
#pragma once

#include <glib.h>
#include <stddef.h>

struct name {
    const char *text; /* valid UTF-8 */
    const char *json; /* what goes between the quotes */
    size_t json_length;
};

/* The strings live as long as `storage`, which only one thread may add to at a time. */
struct name name_make(GStringChunk *storage, const char *bytes);
