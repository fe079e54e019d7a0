#include "client/export/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
    CHUNK_ROWS = 256
};

void spool_file_clear(struct spool_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
}

bool spool_file_check(const struct spool_file *file, GError **error)
{
    if (file->failure)
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(file->failure),
                    "cannot keep the records in %s (see $TMPDIR): %s", g_get_tmp_dir(),
                    g_strerror(file->failure));
    return !file->failure;
}

static void create(struct spool_file *file)
{
    g_autofree char *path = g_build_filename(g_get_tmp_dir(), "auxtrace-XXXXXX", NULL);
    file->fd = mkostemp(path, O_CLOEXEC);
    if (file->fd < 0)
        file->failure = errno;
    else
        unlink(path);
}

static void write_chunk(struct spool_file *file, const GByteArray *chunk)
{
    if (file->fd < 0 && !file->failure)
        create(file);
    for (size_t done = 0; done < chunk->len && !file->failure;) {
        ssize_t written =
            TEMP_FAILURE_RETRY(write(file->fd, chunk->data + done, chunk->len - done));
        if (written < 0)
            file->failure = errno;
        else
            done += written;
    }
    file->size += chunk->len;
}

void spool_init(struct spool *spool, struct spool_file *file, size_t row_size)
{
    *spool = (struct spool){
        .file = file,
        .row_size = row_size,
        .offsets = g_array_new(FALSE, FALSE, sizeof(int64_t)),
        .tail = g_byte_array_new(),
        .cached_chunk = SIZE_MAX,
    };
}

void spool_clear(struct spool *spool)
{
    g_array_unref(spool->offsets);
    g_byte_array_unref(spool->tail);
    g_free(spool->cache);
}

void spool_append(struct spool *spool, const void *row)
{
    g_byte_array_append(spool->tail, row, (guint)spool->row_size);
    if (++spool->count % CHUNK_ROWS != 0)
        return;
    g_array_append_val(spool->offsets, spool->file->size);
    write_chunk(spool->file, spool->tail);
    g_byte_array_set_size(spool->tail, 0);
}

static void read_chunk(struct spool *spool, size_t chunk)
{
    struct spool_file *file = spool->file;
    size_t size = CHUNK_ROWS * spool->row_size;
    if (!spool->cache)
        spool->cache = g_malloc(size);
    spool->cached_chunk = chunk;
    if (!file->failure) {
        int64_t offset = g_array_index(spool->offsets, int64_t, chunk);
        ssize_t got = TEMP_FAILURE_RETRY(pread(file->fd, spool->cache, size, offset));
        if (got != (ssize_t)size)
            file->failure = got < 0 ? errno : EIO;
    }
    if (file->failure)
        memset(spool->cache, 0, size);
}

const void *spool_row(struct spool *spool, size_t index)
{
    size_t chunk = index / CHUNK_ROWS;
    size_t offset = index % CHUNK_ROWS * spool->row_size;
    if (chunk == spool->offsets->len)
        return spool->tail->data + offset;
    if (chunk != spool->cached_chunk)
        read_chunk(spool, chunk);
    return spool->cache + offset;
}
