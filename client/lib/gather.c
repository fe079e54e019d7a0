#include "client/lib/gather.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    /*
     * Buffers are sent singly until there have been this many, or this many bytes. That shows
     * whether descriptors reach the daemon, and lets decoding start at once.
     */
    SINGLE_BUFFERS = 31,
    SINGLE_BYTES = 1 << 20,
    BATCH_BYTES = 2 << 20,
    BATCH_BUFFERS = 100,
};

static bool goes_singly(struct gather *gather, uint64_t size)
{
    if (gather->single_buffers >= SINGLE_BUFFERS || gather->single_bytes >= SINGLE_BYTES)
        return size > BATCH_BYTES;
    gather->single_buffers++;
    gather->single_bytes += size;
    return true;
}

bool gather_add(struct gather *gather, json_t *parameters, struct auxtrace_bytes bytes)
{
    struct stat file;
    /* A file with no name is scratch space, which its writer will use again. */
    if (!gather->is_allowed || bytes.data || bytes.size == 0 || goes_singly(gather, bytes.size) ||
        fstat(bytes.fd, &file) != 0 || file.st_nlink == 0)
        return false;
    if (!gather->buffers) {
        gather->fd = fcntl(bytes.fd, F_DUPFD_CLOEXEC, 0);
        if (gather->fd < 0)
            return false;
        gather->file = file;
        gather->buffers = json_array();
    }
    if (file.st_dev != gather->file.st_dev || file.st_ino != gather->file.st_ino)
        return false;
    json_object_set_new(parameters, "bytes",
                        json_pack("{s:i, s:I, s:I}", "fd", 0, "offset", (json_int_t)bytes.offset,
                                  "size", (json_int_t)bytes.size));
    json_array_append(gather->buffers, parameters);
    gather->bytes += bytes.size;
    return true;
}

bool gather_is_full(const struct gather *gather)
{
    return gather->bytes >= BATCH_BYTES || json_array_size(gather->buffers) >= BATCH_BUFFERS;
}

bool gather_send(struct gather *gather, struct connection *connection, json_int_t id,
                 GError **error)
{
    if (!gather->buffers)
        return true;
    json_t *parameters = json_pack("{s:I, s:O}", "id", id, "buffers", gather->buffers);
    json_t *reply =
        connection_call_passing(connection, "AddAuxBatch", parameters, &gather->fd, 1, error);
    bool is_sent = reply != NULL;
    json_decref(reply);
    json_decref(parameters);
    gather_drop(gather);
    return is_sent;
}

void gather_drop(struct gather *gather)
{
    if (gather->buffers)
        close(gather->fd);
    json_decref(g_steal_pointer(&gather->buffers));
    gather->bytes = 0;
}
