#include "daemon/image/debug_info.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static bool leaves_in_files;

void debug_info_leave_in_files(void)
{
    leaves_in_files = true;
}

struct debug_info *debug_info_new(const struct blob *file)
{
    struct debug_info *info = g_new(struct debug_info, 1);
    *info = (struct debug_info){
        .pieces = g_array_new(false, false, sizeof(struct debug_piece)),
        .file_size = file->size,
        .fd = leaves_in_files ? fcntl(file->fd, F_DUPFD_CLOEXEC, 0) : -1,
        .base = file->offset,
    };
    return info;
}

void debug_info_free(struct debug_info *info)
{
    if (!info)
        return;
    for (guint i = 0; i < info->pieces->len; i++)
        g_free(g_array_index(info->pieces, struct debug_piece, i).bytes);
    g_array_unref(info->pieces);
    if (info->fd >= 0)
        close(info->fd);
    g_free(info);
}

bool debug_info_equal(const struct debug_info *a, const struct debug_info *b)
{
    if (!a || !b)
        return a == b;
    if (a->pieces->len != b->pieces->len || a->file_size != b->file_size)
        return false;
    for (guint i = 0; i < a->pieces->len; i++) {
        const struct debug_piece *left = &g_array_index(a->pieces, struct debug_piece, i);
        const struct debug_piece *right = &g_array_index(b->pieces, struct debug_piece, i);
        if (left->offset != right->offset || left->size != right->size ||
            (left->bytes && right->bytes && memcmp(left->bytes, right->bytes, left->size) != 0))
            return false;
    }
    return true;
}

bool debug_info_read(const struct debug_info *info, const struct debug_piece *piece, uint64_t skip,
                     uint8_t *into, size_t size)
{
    if (!piece->bytes)
        return blob_pread(info->fd, into, size, info->base + piece->offset + skip, NULL);
    memcpy(into, piece->bytes + skip, size);
    return true;
}
