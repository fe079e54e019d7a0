#include "client/input/snapshot/dstream.h"

enum {
    BLOCK_BYTES = 512,
    FOOTER_BYTES = 8, /* the probe's own, at the end of each block */
    WRITE_BYTES = 64 << 10,
};

struct file *dstream_remove_footers(struct file *capture, GError **error)
{
    g_autoptr(File) scratch = file_new_scratch(capture->path, false, error);
    g_autoptr(GByteArray) kept = g_byte_array_new();
    for (uint64_t offset = 0; scratch && offset < capture->size; offset += BLOCK_BYTES) {
        struct cursor block = file_read(capture, offset, BLOCK_BYTES);
        g_byte_array_append(kept, block.at, (guint)MIN(block.left, BLOCK_BYTES - FOOTER_BYTES));
        if (kept->len < WRITE_BYTES && offset + BLOCK_BYTES < capture->size)
            continue;
        if (!file_append(scratch, cursor_over(kept->data, kept->len), error))
            return NULL;
        g_byte_array_set_size(kept, 0);
    }
    return g_steal_pointer(&scratch);
}
