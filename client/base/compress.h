/* Text as one zstd frame. Any thread may call. */
#pragma once

#include <glib.h>

GBytes *compress_text(const char *text);

/* For the caller to free; NULL if the bytes are damaged. */
char *decompress_text(GBytes *bytes);
