#include "client/base/compress.h"

#include <string.h>
#include <zstd.h>

enum {
    FASTEST_LEVEL = 1,
    MAX_TEXT_BYTES = 1 << 30, /* the same limit as on a reply from the daemon */
};

GBytes *compress_pack(const char *text)
{
    size_t room = ZSTD_compressBound(strlen(text));
    void *bytes = g_malloc(room);
    size_t size = ZSTD_compress(bytes, room, text, strlen(text), FASTEST_LEVEL);
    if (ZSTD_isError(size))
        g_error("cannot compress: %s", ZSTD_getErrorName(size));
    return g_bytes_new_take(g_realloc(bytes, size), size);
}

char *compress_unpack(GBytes *bytes)
{
    size_t size = 0;
    const void *frame = g_bytes_get_data(bytes, &size);
    unsigned long long length = ZSTD_getFrameContentSize(frame, size);
    if (length > MAX_TEXT_BYTES)
        return NULL;
    g_autofree char *text = g_malloc0(length + 1);
    return ZSTD_decompress(text, length, frame, size) == length ? g_steal_pointer(&text) : NULL;
}
