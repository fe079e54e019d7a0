#include "client/lib/transfer.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/encode.h"
#include "proto/wire.h"

enum {
    /* Base64 of this, and the rest of a call, fit the daemon's limit of 64 MiB a message. */
    MAX_INLINE_BYTES = 47 << 20,
    /* Data smaller than this is not worth a memfd. */
    MIN_MEMFD_BYTES = 4 << 10,
};

static bool fail_to(const char *action, const char *cause, GError **error)
{
    g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_BAD_INPUT, "cannot %s: %s", action,
                cause);
    return false;
}

static bool read_all(struct auxtrace_bytes bytes, uint8_t *data, GError **error)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(bytes.fd, data + done, bytes.size - done, (off_t)(bytes.offset + done)));
        if (got <= 0)
            return fail_to("read", got == 0 ? "the file is too short" : g_strerror(errno), error);
        done += got;
    }
    return true;
}

static bool set_inline(json_t *parameters, const struct transfer_field *field, GError **error)
{
    struct auxtrace_bytes bytes = field->bytes;
    g_autofree uint8_t *copy = bytes.data ? NULL : g_malloc(bytes.size + 1);
    if (copy && !read_all(bytes, copy, error))
        return false;
    json_t *data = encode_base64(copy ? copy : bytes.data, bytes.size);
    json_object_set_new(parameters, field->name, json_pack("{s:o}", "data", data));
    return true;
}

static bool call_inline(struct connection *connection, const char *method, json_t *parameters,
                        const struct transfer_field *fields, size_t count, GError **error)
{
    uint64_t room = MAX_INLINE_BYTES;
    for (size_t i = 0; i < count; i++) {
        if (fields[i].bytes.size > room) {
            g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_LIMIT,
                        "more than %d MiB cannot be sent as base64", MAX_INLINE_BYTES >> 20);
            return false;
        }
        room -= fields[i].bytes.size;
        if (!set_inline(parameters, &fields[i], error))
            return false;
    }
    g_autoptr(json_t) reply = connection_call(connection, method, parameters, error);
    return reply != NULL;
}

static bool copy_to_memfd(struct auxtrace_bytes bytes, int *fd, GError **error)
{
    *fd = memfd_create("auxtrace", MFD_CLOEXEC);
    for (size_t done = 0; done < bytes.size;) {
        const char *rest = (const char *)bytes.data + done;
        ssize_t put = *fd < 0 ? -1 : TEMP_FAILURE_RETRY(write(*fd, rest, bytes.size - done));
        if (put < 0)
            return fail_to("copy the bytes", g_strerror(errno), error);
        done += put;
    }
    return true;
}

struct descriptors {
    int passed[TRANSFER_MAX_FIELDS];
    bool is_ours[TRANSFER_MAX_FIELDS];
    size_t count;
};

static bool set_descriptor(json_t *parameters, const struct transfer_field *field,
                           struct descriptors *descriptors, GError **error)
{
    struct auxtrace_bytes bytes = field->bytes;
    if (bytes.size == 0 || (bytes.data && bytes.size < MIN_MEMFD_BYTES))
        return set_inline(parameters, field, error);
    size_t index = descriptors->count++;
    descriptors->passed[index] = bytes.fd;
    descriptors->is_ours[index] = bytes.data != NULL;
    json_object_set_new(parameters, field->name,
                        json_pack("{s:i, s:I, s:I}", "fd", (int)index, "offset",
                                  (json_int_t)(bytes.data ? 0 : bytes.offset), "size",
                                  (json_int_t)bytes.size));
    return !bytes.data || copy_to_memfd(bytes, &descriptors->passed[index], error);
}

static bool call_with_descriptors(struct connection *connection, const char *method,
                                  json_t *parameters, const struct transfer_field *fields,
                                  size_t count, GError **error)
{
    struct descriptors descriptors = {0};
    bool ready = true;
    for (size_t i = 0; ready && i < count; i++)
        ready = set_descriptor(parameters, &fields[i], &descriptors, error);
    g_autoptr(json_t) reply = NULL;
    if (ready)
        reply = connection_call_passing(connection, method, parameters, descriptors.passed,
                                        descriptors.count, error);
    for (size_t i = 0; i < descriptors.count; i++) {
        if (descriptors.is_ours[i] && descriptors.passed[i] >= 0)
            close(descriptors.passed[i]);
    }
    return reply != NULL;
}

bool transfer_call(struct connection *connection, const char *method, json_t *parameters,
                   const struct transfer_field *fields, size_t count, bool *base64, GError **error)
{
    g_assert(count <= TRANSFER_MAX_FIELDS);
    if (!*base64) {
        g_autoptr(GError) failure = NULL;
        if (call_with_descriptors(connection, method, parameters, fields, count, &failure))
            return true;
        if (!g_error_matches(failure, CONNECTION_ERROR, CONNECTION_ERROR_NO_DESCRIPTOR)) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
        *base64 = true; /* something on the way, such as ssh, drops descriptors */
    }
    return call_inline(connection, method, parameters, fields, count, error);
}
