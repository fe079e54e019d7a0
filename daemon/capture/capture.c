#include "daemon/capture/capture.h"

#include "daemon/base/fault.h"
#include "daemon/base/lock.h"
#include "daemon/base/references.h"
#include "daemon/capture/followers.h"
#include "daemon/saved/install.h"
#include "proto/time_units.h"

#include <inttypes.h>

struct capture {
    /* These never change. */
    struct capture_setup setup;
    GStringChunk *strings;
    struct name name;
    struct store *store;
    struct pass *pass;
    struct capture *source; /* of a view, which retains it; else NULL */

    atomic_uint references;
    _Atomic uint64_t clip_number;
    struct followers followers;
    struct loader *loader; /* NULL once a saved capture has had its last part, or a bad one */
    atomic_bool is_installed;
    uint64_t saved_bytes; /* of its trace, which it pays for as a clip does */

    struct mutex lock;
    struct capture_state state;
};

/* The store goes last, since the pass's jobs keep it alive, and they use the capture's name. */
static void on_store_freed(void *user_data)
{
    struct capture *capture = user_data;
    if (capture->saved_bytes > 0)
        budget_give(capture->setup.store.budget, RESOURCE_CLIP_BYTES, capture->saved_bytes);
    json_decref(capture->setup.labels);
    g_string_chunk_free(capture->strings);
    if (capture->setup.on_freed)
        capture->setup.on_freed(capture->setup.user_data, capture->setup.id);
    g_free(capture);
}

static struct capture *allocate(const struct capture_setup *setup)
{
    struct capture *capture = g_new0(struct capture, 1);
    capture->references = 1;
    capture->lock = MUTEX_OF(LOCK_CAPTURE);
    capture->setup = *setup;
    followers_init(&capture->followers);
    return capture;
}

struct capture *capture_new(const struct capture_setup *setup)
{
    struct capture *capture = allocate(setup);
    capture->strings = g_string_chunk_new(64);
    capture->name = name_make(capture->strings, setup->name);
    capture->state.opened = unix_nanoseconds_now();
    capture->state.label_bytes = json_dumpb(setup->labels, NULL, 0, JSON_COMPACT);
    capture->loader = setup->is_saved ? loader_new(setup->store.budget) : NULL;

    struct capture_setup *own = &capture->setup;
    own->name = capture->name.text;
    own->clip_of = setup->clip_of ? g_string_chunk_insert(capture->strings, setup->clip_of) : NULL;
    own->labels = json_deep_copy(setup->labels);
    own->store.on_freed = on_store_freed;
    own->store.user_data = capture;
    capture->store = store_new(&own->store);
    own->store = *store_settings(capture->store); /* which has its own copy of the clock */

    g_autofree char *log_name = g_strdup_printf("capture %" PRIu64 " (%s)", own->id, own->name);
    struct pass_setup pass = {
        .settings = own->settings,
        .pool = own->pool,
        .capture = &capture->name,
        .log_name = own->clip_of ? NULL : g_string_chunk_insert(capture->strings, log_name),
        .owner = capture,
        .on_progress = own->on_progress,
        .user_data = own->progress_data,
        .id = own->id,
    };
    capture->pass = pass_new(store_first_reader_new(capture->store), &pass);
    return capture;
}

/* Takes the reader. */
static struct capture *new_view(struct capture *source, struct store_reader *reader,
                                const struct view_setup *setup)
{
    struct capture *view = allocate(&source->setup);
    view->source = capture_retain(source);
    view->store = source->store;
    view->state = capture_state(source);
    view->setup.view_of = source->setup.view_of ?: source->setup.id;
    view->setup.id = setup->id;
    view->setup.pool = setup->pool;

    struct pass_settings *settings = &view->setup.settings;
    settings->is_query = true;
    settings->keeps_only = false;
    settings->history_is_fixed = setup->keeps_history;
    settings->history = setup->keeps_history ? ENDLESS_HISTORY : 0;
    view->pass = pass_new(reader, &(struct pass_setup){
                                      .settings = *settings,
                                      .pool = setup->pool,
                                      .capture = &(source->source ?: source)->name,
                                      .on_progress = setup->on_progress,
                                      .user_data = setup->user_data,
                                      .id = source->setup.id,
                                  });
    return view;
}

struct capture *capture_new_view(struct capture *source, struct pass_start *start,
                                 const struct view_setup *setup)
{
    struct capture *view = new_view(source, g_steal_pointer(&start->reader), setup);
    view->state.was_cut = start->was_cut;
    view->state.streams_behind = start->streams_behind;
    pass_start_at(view->pass, start, setup->cpus);
    return view;
}

struct capture *capture_new_early_view(struct capture *source, struct time_range range,
                                       const struct view_setup *setup)
{
    struct capture *view = new_view(source, store_first_reader_new(source->store), setup);
    pass_set_scope(view->pass, range, setup->cpus);
    return view;
}

static void update_on_worker(void *argument)
{
    pass_update(capture_pass(argument));
    capture_release(argument);
}

void capture_run_view(struct capture *view)
{
    followers_add(&view->source->followers, view->pass);
    pool_run(view->setup.pool, update_on_worker, capture_retain(view));
}

struct capture *capture_retain(struct capture *capture)
{
    capture->references++;
    return capture;
}

bool capture_try_to_retain(struct capture *capture)
{
    return references_try_to_add(&capture->references);
}

static void free_on_worker(void *argument)
{
    struct capture *capture = argument;
    if (capture->source)
        followers_remove(&capture->source->followers, capture->pass);
    followers_clear(&capture->followers);
    g_clear_pointer(&capture->loader, loader_free);
    pass_release(capture->pass);
    if (!capture->source) {
        store_release(capture->store);
        return;
    }
    capture_release(capture->source);
    g_free(capture);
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

static void update_passes(struct capture *capture)
{
    pass_update(capture->pass);
    followers_update(&capture->followers);
}

bool capture_add_units(struct capture *capture, const struct named_unit *units, size_t count,
                       GError **error)
{
    bool is_added = store_add_units(capture->store, units, count, error);
    update_passes(capture);
    return is_added;
}

bool capture_add_aux(struct capture *capture, const struct aux_buffer *part, GError **error)
{
    bool sheds = capture->setup.settings.shed &&
                 (pass_is_full(capture->pass) || followers_are_full(&capture->followers));
    bool is_added = store_add_aux(capture->store, part, sheds, error);
    if (is_added && capture->setup.settings.live) {
        WITH_MUTEX(&capture->lock);
        wall_clock_note_arrival(&capture->state.wall_clock, part->position);
    }
    update_passes(capture);
    return is_added;
}

bool capture_add_stack_samples(struct capture *capture, struct stack_sample *const *samples,
                               size_t count, GError **error)
{
    bool is_added = store_add_stack_samples(capture->store, samples, count, error);
    update_passes(capture);
    return is_added;
}

void capture_set_watermarks(struct capture *capture, const struct watermarks *watermarks)
{
    store_set_watermarks(capture->store, watermarks);
    update_passes(capture);
}

bool capture_install(struct capture *capture, const struct excerpt *excerpt, GPtrArray *dsos,
                     GError **error)
{
    struct pass_start *start = excerpt_has_room(excerpt, error)
                                   ? excerpt_install(excerpt, capture->store, dsos, error)
                                   : NULL;
    if (!start)
        return false;
    if (capture->setup.is_saved) {
        ARRAY_FOR_EACH(const struct kept_chunk, kept, start->chunks)
            capture->saved_bytes += kept->item->chunk->size;
        budget_charge(capture->setup.store.budget, RESOURCE_CLIP_BYTES, capture->saved_bytes);
    }
    capture->is_installed = true;
    pass_start_at(capture->pass, start, NULL);
    pass_update(capture->pass);
    return true;
}

bool capture_add_saved(struct capture *capture, const struct saved_part *part, bool is_last,
                       GError **error)
{
    if (!capture->loader)
        return FAIL(error, FAULT_INVALID_FIELD,
                    "id: the capture takes no more parts of a saved one");
    bool is_good = !part || loader_add(capture->loader, part, error);
    if (is_good && !is_last)
        return true;
    const struct excerpt *excerpt = is_good ? loader_finish(capture->loader, error) : NULL;
    is_good = excerpt && capture_install(capture, excerpt, NULL, error);
    g_clear_pointer(&capture->loader, loader_free);
    /* The call cannot be made again when there is more room, as its parts are gone. */
    if (g_error_matches(*error, FAULT, FAULT_NO_ROOM))
        (*error)->code = FAULT_LIMIT_EXCEEDED;
    return is_good;
}

bool capture_lacks_saved_parts(const struct capture *capture)
{
    return capture->setup.is_saved && !capture->is_installed;
}

bool capture_watch_room(struct capture *capture)
{
    bool has_room = pass_watch(capture->pass).has_room;
    return followers_watch_room(&capture->followers) && has_room;
}

static void close_on_worker(void *argument)
{
    struct capture *capture = argument;
    g_clear_pointer(&capture->loader, loader_free);
    store_close(capture->store);
    update_passes(capture);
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
    if (capture->setup.is_saved || (!capture->setup.settings.live && summary.has_watermarks))
        return;
    pass_stop_waiting(capture->pass, summary.latest_horizon);
    followers_stop_waiting(&capture->followers, summary.latest_horizon);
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

void capture_set_state(struct capture *capture, struct capture_state state)
{
    capture->state = state;
}

void capture_set_clip_number(struct capture *capture, uint64_t number)
{
    capture->clip_number = number;
}

uint64_t capture_next_clip_number(struct capture *capture)
{
    return ++capture->clip_number;
}
