/* Packs a text as one zstd frame, and unpacks it again. Any thread may call. */
#pragma once

#include <glib.h>

GBytes *compress_pack(const char *text);

/* Returns the text for the caller to free, or NULL if the bytes are damaged. */
char *compress_unpack(GBytes *bytes);
