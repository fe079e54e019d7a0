/* The calls that bring trace, and say how far it is complete. */
#include "daemon/base/fault.h"
#include "daemon/server/captures/snapshots.h"
#include "daemon/server/methods/types.h"

enum {
    MAX_BATCH = 256
};

/* What a worker does for an AddAux or AddAuxBatch. */
struct aux_job {
    struct capture_entry *entry; /* stays, as only the call's own peer can close it */
    bool is_batch;
};

static void clear_buffer(void *buffer)
{
    watermarks_clear(&((struct aux_buffer *)buffer)->watermarks);
}

static void read_buffer(const struct call *call, struct fields *fields, bool has_clock,
                        GArray *buffers)
{
    static const char *const formats[] = {"raw", "framed", NULL};
    struct aux_buffer buffer = {.framed = fields_choice(fields, "format", REQUIRED, formats)};
    read_bytes(call, fields, "bytes", REQUIRED, &buffer.bytes);
    buffer.position = read_position(fields, has_clock ? REQUIRED : OPTIONAL);
    int64_t horizon = fields_number(fields, "horizon", OPTIONAL, MAX_POSITION);
    if (horizon >= 0 && horizon < buffer.position)
        fields_refuse(fields, "horizon", "is before position");
    buffer.horizon = MAX(horizon, buffer.position);
    buffer.sink = fields_string(fields, "sink", OPTIONAL, MAX_NAME_SIZE);
    buffer.cpu = read_cpu(fields, OPTIONAL);
    buffer.trace_id = (int32_t)fields_number(fields, "trace_id", OPTIONAL, protocol_max_trace_id());
    buffer.tid = read_id(fields, "tid", OPTIONAL);
    buffer.truncated = fields_bool(fields, "truncated", false);
    buffer.lost_before = fields_bool(fields, "lost_before", false);
    buffer.partial = fields_bool(fields, "partial", false);
    buffer.watermarks = read_watermarks(fields, OPTIONAL);
    g_array_append_val(buffers, buffer);
}

static void read_batch(const struct call *call, struct fields *fields, bool has_clock,
                       GArray *buffers)
{
    struct fields list = fields_short_array(fields, "buffers", REQUIRED, MAX_BATCH);
    while (fields_next(&list)) {
        struct fields object = fields_object(&list, NULL, REQUIRED);
        read_buffer(call, &object, has_clock, buffers);
        fields_finish(&object);
    }
}

static bool check_size(const GArray *buffers, GError **error)
{
    uint64_t size = 0;
    for (guint i = 0; i < buffers->len; i++) {
        size += g_array_index(buffers, struct aux_buffer, i).bytes.size;
        /* The size of base64 is known only to within its padding. */
        if (size > WIRE_MAX_AUX_BYTES + 2)
            return FAIL(error, FAULT_LIMIT_EXCEEDED,
                        "a call may carry %u MiB of trace at most: send the rest as further parts",
                        WIRE_MAX_AUX_BYTES >> 20);
    }
    return true;
}

/* A buffer that fails costs only itself. The error is the first one's. */
static bool add_aux(struct call *call, GError **error)
{
    const struct aux_job *job = call->user_data;
    struct capture *capture = job->entry->capture;
    struct fields fields = fields_of_feed(call, error);
    g_autoptr(GArray) buffers = g_array_new(false, false, sizeof(struct aux_buffer));
    g_array_set_clear_func(buffers, clear_buffer);
    (job->is_batch ? read_batch : read_buffer)(call, &fields,
                                               capture_settings(capture)->store.clock, buffers);
    if (!fields_finish(&fields) || !check_size(buffers, error))
        return false;
    for (guint i = 0; i < buffers->len; i++) {
        const struct aux_buffer *buffer = &g_array_index(buffers, struct aux_buffer, i);
        capture_add_aux(capture, buffer, *error ? NULL : error);
    }
    return !*error;
}

static void await_room(struct call *call, GError *error)
{
    g_autofree struct aux_job *job = call->user_data;
    if (error)
        call_fail(call, error);
    else
        capture_list_await_room(job->entry, call);
}

static bool add_buffers(struct capture_list *captures, struct call *call, struct fields *fields,
                        bool is_batch)
{
    struct aux_job job = {read_fed_capture(captures, call, fields), is_batch};
    if (!job.entry)
        return false;
    call->user_data = g_memdup2(&job, sizeof job);
    call_on_worker(call, add_aux, await_room);
    return true;
}

bool method_add_aux(struct capture_list *captures, struct call *call, struct fields *fields)
{
    return add_buffers(captures, call, fields, false);
}

bool method_add_aux_batch(struct capture_list *captures, struct call *call, struct fields *fields)
{
    return add_buffers(captures, call, fields, true);
}

static bool set_watermarks(struct call *call, GError **error)
{
    struct fields fields = fields_of_feed(call, error);
    g_auto(Watermarks) watermarks = read_watermarks(&fields, REQUIRED);
    if (!fields_finish(&fields))
        return false;
    capture_set_watermarks(call->user_data, &watermarks);
    return true;
}

bool method_set_watermarks(struct capture_list *captures, struct call *call, struct fields *fields)
{
    return feed_on_worker(captures, call, fields, set_watermarks);
}

bool method_poll_snapshots(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct capture_entry *entry = read_fed_capture(captures, call, fields);
    int64_t taken = fields_number(fields, "taken", REQUIRED, INT64_MAX);
    if (entry && !capture_settings(entry->capture)->settings.keeps_only)
        fields_refuse(fields, "id", "is of a capture that was not opened with keep_only");
    if (!fields_finish(fields))
        return false;
    uint64_t wanted = snapshots_poll(call->peer->host->snapshots, entry, (uint64_t)taken);
    call_reply(call, json_pack("{sI}", "wanted", (json_int_t)wanted));
    return true;
}
