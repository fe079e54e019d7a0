#include "daemon/capture/capture.h"

#include "daemon/base/fault.h"
#include "daemon/base/lock.h"
#include "proto/time_units.h"

#include <inttypes.h>

struct capture {
    /* These never change. */
    struct capture_setup setup;
    GStringChunk *strings;
    struct name name;
    struct store *store;
    struct pass *pass;

    atomic_uint references;
    struct mutex lock;
    struct capture_state state;
};

static void on_progress(void *user_data)
{
    const struct capture *capture = user_data;
    capture->setup.on_progress(capture->setup.user_data, capture->setup.id);
}

/* The store goes last, since the pass's jobs keep it alive, and they use the capture's name. */
static void on_store_freed(void *user_data)
{
    struct capture *capture = user_data;
    json_decref(capture->setup.labels);
    g_string_chunk_free(capture->strings);
    capture->setup.on_freed(capture->setup.user_data, capture->setup.id);
    g_free(capture);
}

struct capture *capture_new(const struct capture_setup *setup)
{
    struct capture *capture = g_new0(struct capture, 1);
    capture->references = 1;
    capture->strings = g_string_chunk_new(64);
    capture->name = name_make(capture->strings, setup->name);
    capture->lock = MUTEX_OF(LOCK_CAPTURE);
    capture->state.opened = unix_nanoseconds_now();
    capture->state.label_bytes = json_dumpb(setup->labels, NULL, 0, JSON_COMPACT);

    struct capture_setup *own = &capture->setup;
    *own = *setup;
    own->name = capture->name.text;
    own->labels = json_deep_copy(setup->labels);
    own->settings.range = (struct buffer_range){0, POSITION_NEVER};
    own->store.on_freed = on_store_freed;
    own->store.user_data = capture;
    capture->store = store_new(&own->store);
    own->store = *store_settings(capture->store); /* which has its own copy of the clock */

    g_autofree char *log_name = g_strdup_printf("capture %" PRIu64 " (%s)", own->id, own->name);
    struct pass_setup pass = {
        .settings = own->settings,
        .pool = own->pool,
        .capture = &capture->name,
        .log_name = g_string_chunk_insert(capture->strings, log_name),
        .on_progress = on_progress,
        .user_data = capture,
    };
    capture->pass = pass_new(store_first_reader_new(capture->store), &pass);
    return capture;
}

struct capture *capture_retain(struct capture *capture)
{
    capture->references++;
    return capture;
}

static void free_on_worker(void *argument)
{
    struct capture *capture = argument;
    pass_release(capture->pass);
    store_release(capture->store);
}

void capture_release(struct capture *capture)
{
    if (--capture->references == 0)
        pool_run(capture->setup.pool, free_on_worker, capture); /* it may be large */
}

const struct capture_setup *capture_settings(const struct capture *capture)
{
    return &capture->setup;
}

struct machine *capture_machine(const struct capture *capture)
{
    return store_machine(capture->store);
}

struct pass *capture_pass(const struct capture *capture)
{
    return capture->pass;
}

bool capture_add_units(struct capture *capture, const struct named_unit *units, size_t count,
                       GError **error)
{
    bool is_added = store_add_units(capture->store, units, count, error);
    pass_update(capture->pass);
    return is_added;
}

bool capture_add_aux(struct capture *capture, const struct aux_buffer *part, GError **error)
{
    bool sheds = capture->setup.settings.shed && pass_is_full(capture->pass);
    bool is_added = store_add_aux(capture->store, part, sheds, error);
    if (is_added && capture->setup.settings.live) {
        WITH_MUTEX(&capture->lock);
        wall_clock_note_arrival(&capture->state.wall_clock, part->position);
    }
    pass_update(capture->pass);
    return is_added;
}

bool capture_add_stack_samples(struct capture *capture, struct stack_sample *const *samples,
                               size_t count, GError **error)
{
    bool is_added = store_add_stack_samples(capture->store, samples, count, error);
    pass_update(capture->pass);
    return is_added;
}

void capture_set_watermarks(struct capture *capture, const struct watermarks *watermarks)
{
    store_set_watermarks(capture->store, watermarks);
    pass_update(capture->pass);
}

static void close_on_worker(void *argument)
{
    struct capture *capture = argument;
    store_close(capture->store);
    pass_update(capture->pass);
    capture_release(capture);
}

void capture_close(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    capture->state.is_closing = true;
    pool_run(capture->setup.pool, close_on_worker, capture_retain(capture));
}

void capture_note_silence(struct capture *capture)
{
    struct pass_summary summary = pass_summarize(capture->pass);
    if (capture->setup.settings.live || !summary.has_watermarks)
        pass_stop_waiting(capture->pass, summary.latest_horizon);
}

void capture_set_traced_time(struct capture *capture, struct traced_time time)
{
    WITH_MUTEX(&capture->lock);
    capture->state.traced_time = time;
}

void capture_set_wall_clock(struct capture *capture, int64_t position, int64_t time)
{
    WITH_MUTEX(&capture->lock);
    wall_clock_set(&capture->state.wall_clock, position, time);
}

struct capture_state capture_state(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    return capture->state;
}

bool capture_check_future(struct capture *capture, int64_t time, GError **error)
{
    struct pass_summary summary = pass_summarize(capture->pass);
    const struct decoded_span *span = &summary.span;
    int64_t last = summary.is_replaying ? MAX(span->last, span->dealt_until) : span->last;
    if (last >= time)
        return FAIL(error, FAULT_NEEDS_HISTORY,
                    "filter.time_from: the capture '%s' has been decoded up to %" PRId64
                    ".%09" PRId64 ", and the daemon keeps no history",
                    capture->name.text, last / NANOSECONDS_PER_SECOND,
                    last % NANOSECONDS_PER_SECOND);
    if (time == 0 && span->has_dealt)
        return FAIL(error, FAULT_NEEDS_HISTORY,
                    "filter.time_from: the capture '%s' has been decoded in part, and the daemon "
                    "keeps no history",
                    capture->name.text);
    return true;
}
