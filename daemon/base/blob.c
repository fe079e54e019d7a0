#include "daemon/base/blob.h"

#include "daemon/base/fault.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

bool blob_pread(int fd, void *into, size_t size, uint64_t offset, GError **error)
{
    size_t done = 0;
    while (done < size) {
        ssize_t count = pread(fd, (uint8_t *)into + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            return FAIL(error, FAULT_BAD_INPUT, "cannot read the file: %s", g_strerror(errno));
        if (count == 0)
            return FAIL(error, FAULT_BAD_INPUT,
                        "the file is cut short: it has no byte at offset %" PRIu64, offset + done);
        done += (size_t)count;
    }
    return true;
}

/* GLib's decoder skips what it does not understand, which would shift the trace silently. */
static bool is_base64(const char *text)
{
    size_t digits =
        strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/");
    size_t padding = strspn(text + digits, "=");
    return text[digits + padding] == '\0' && padding <= 2 && (digits + padding) % 4 == 0;
}

uint8_t *blob_read(const struct blob *blob, size_t *size, GError **error)
{
    if (blob->base64) {
        if (is_base64(blob->base64))
            return g_base64_decode(blob->base64, size);
        g_set_error(error, FAULT, FAULT_INVALID_FIELD, "bytes.data: is not padded base64");
        return NULL;
    }
    g_autofree uint8_t *bytes = g_malloc(blob->size + 1); /* never NULL, even if empty */
    if (!blob_pread(blob->fd, bytes, blob->size, blob->offset, error))
        return NULL;
    *size = blob->size;
    return g_steal_pointer(&bytes);
}
