#include "daemon/capture/clip.h"

#include "daemon/base/lock.h"
#include "daemon/saved/take.h"
#include "proto/time_units.h"

/* The trace from the checkpoint before a span, and the sideband and stacks of a small machine. */
enum {
    USUAL_EXTRA_BYTES = 512 << 10
};

struct clip {
    struct history_request request; /* first, so that its pointer is the clip's */
    struct clip_setup setup;
    atomic_uint references;
    char *source_name;
    json_t *labels;
    bool is_timed;

    /* These two are NULL once it is settled. */
    struct mutex lock;
    struct capture *source;
    struct capture *view; /* see decode_kept_trace() */

    atomic_bool is_settled;
    struct capture_state state;
    struct time_range range;
    bool was_cut;
    unsigned streams_behind;
    struct excerpt *excerpt;
    GError *error;

    void (*on_freed)(void *user_data, uint64_t id);
    void *freed_data;
    uint64_t id;
};

static void take_start(struct history_request *request, struct pass_start *start, GError *error);

struct clip *clip_new(struct capture *source, const struct clip_setup *setup)
{
    const struct capture_setup *settings = capture_settings(source);
    struct clip *clip = g_new(struct clip, 1);
    *clip = (struct clip){
        .request = {setup->span, setup->future, setup->may_start_later, .on_answer = take_start},
        .setup = *setup,
        .references = 1,
        .source_name = g_strdup(settings->name),
        .labels = json_deep_copy(settings->labels),
        .is_timed = settings->store.timed,
        .lock = MUTEX_OF(LOCK_CAPTURE),
        .source = capture_retain(source),
        .state = capture_state(source),
    };
    clip->state.opened = unix_nanoseconds_now();
    clip->state.is_closing = true;
    return clip;
}

struct clip *clip_retain(struct clip *clip)
{
    clip->references++;
    return clip;
}

static void free_on_worker(void *argument)
{
    g_autofree struct clip *clip = argument;
    excerpt_free(clip->excerpt);
    budget_give(clip->setup.budget, RESOURCE_CLIP_BYTES, clip->setup.reserved_bytes);
    g_clear_error(&clip->error);
    json_decref(clip->labels);
    g_free(clip->source_name);
    if (clip->on_freed)
        clip->on_freed(clip->freed_data, clip->id);
}

void clip_release(struct clip *clip)
{
    if (--clip->references == 0)
        pool_run(clip->setup.pool, free_on_worker, clip);
}

void clip_tell_when_freed(struct clip *clip, void (*on_freed)(void *user_data, uint64_t id),
                          void *user_data, uint64_t id)
{
    clip->on_freed = on_freed;
    clip->freed_data = user_data;
    clip->id = id;
}

static void pay_for_excerpt(struct clip *clip)
{
    struct clip_setup *setup = &clip->setup;
    uint64_t size = clip->excerpt ? clip->excerpt->size : 0;
    if (size > setup->reserved_bytes && !budget_take(setup->budget, RESOURCE_CLIP_BYTES,
                                                     size - setup->reserved_bytes, &clip->error)) {
        g_clear_pointer(&clip->excerpt, excerpt_free);
        size = 0;
    }
    budget_give(setup->budget, RESOURCE_CLIP_BYTES, MAX(setup->reserved_bytes, size) - size);
    setup->reserved_bytes = size;
}

static void settle(struct clip *clip)
{
    pay_for_excerpt(clip);
    {
        WITH_MUTEX(&clip->lock);
        if (clip->view)
            pass_abandon(capture_pass(clip->view));
        g_clear_pointer(&clip->view, capture_release);
        g_clear_pointer(&clip->source, capture_release);
    }
    clip->is_settled = true;
    clip->setup.on_cut(clip->setup.user_data);
    clip_release(clip);
}

/*
 * Trace that was only kept has no stacks but those where it begins. So a view decodes it up to the
 * span, and the clip is cut from that view's own history.
 */
static void decode_kept_trace(struct clip *clip, struct pass_start *start)
{
    struct time_range range = start->range;
    struct capture *view = capture_new_view(
        clip->source, start, &(struct view_setup){.keeps_history = true, .pool = clip->setup.pool});
    {
        WITH_MUTEX(&clip->lock);
        clip->view = view;
        clip->request =
            (struct history_request){{.has_from = true, .has_to = true, range.from, range.to},
                                     SPAN_IS_AWAITED,
                                     true,
                                     .on_answer = take_start};
    }
    /* As in ask_for_start(). */
    pass_request_history(capture_pass(capture_retain(view)), &clip->request);
    capture_release(view);
}

static void take_start(struct history_request *request, struct pass_start *start, GError *error)
{
    struct clip *clip = (struct clip *)request;
    clip->error = error;
    if (start && !clip->view) {
        clip->range = start->range;
        clip->was_cut = start->was_cut;
        clip->streams_behind = start->streams_behind;
        if (capture_settings(clip->source)->settings.keeps_only && request->span.has_from) {
            decode_kept_trace(clip, start);
            return;
        }
    }
    if (start)
        clip->excerpt = excerpt_take(start, clip->setup.budget, &clip->error);
    pass_start_free(start);
    settle(clip);
}

static void ask_for_start(void *argument)
{
    struct clip *clip = argument;
    /* Another worker may settle the clip before the call returns. */
    struct capture *source = capture_retain(clip->source);
    pass_request_history(capture_pass(source), &clip->request);
    capture_release(source);
}

void clip_cut(struct clip *clip)
{
    ask_for_start(clip_retain(clip));
}

void clip_cut_soon(struct clip *clip)
{
    pool_run(clip->setup.pool, ask_for_start, clip_retain(clip));
}

void clip_hurry(struct clip *clip)
{
    WITH_MUTEX(&clip->lock);
    if (!clip->source || clip->view)
        return;
    clip->request.must_hurry = true;
    pass_wake(capture_pass(clip->source));
}

bool clip_is_settled(const struct clip *clip)
{
    return clip->is_settled;
}

struct excerpt *clip_excerpt(const struct clip *clip, GError **error)
{
    if (clip->error && error)
        g_propagate_error(error, g_error_copy(clip->error));
    return clip->excerpt;
}

void clip_describe(const struct clip *clip, struct capture_setup *setup)
{
    setup->clip_of = clip->source_name;
    setup->labels = clip->labels;
    setup->store.timed = clip->is_timed;
}

struct capture_state clip_state(const struct clip *clip)
{
    struct capture_state state = clip->state;
    state.was_cut = clip->is_settled && clip->was_cut;
    state.streams_behind = clip->is_settled ? clip->streams_behind : 0;
    return state;
}

struct time_range clip_range(const struct clip *clip)
{
    return clip->range;
}

uint64_t clip_estimate_bytes(struct capture *source, int64_t duration)
{
    struct held_history held = pass_summarize(capture_pass(source)).history;
    double share = held.to > held.from ? (double)duration / (double)(held.to - held.from) : 1;
    return USUAL_EXTRA_BYTES + (uint64_t)(MIN(share, 1) * (double)held.bytes);
}

struct decoding {
    struct clip *clip;
    struct capture *capture;
    struct pool_share *pool;
    GPtrArray *dsos;
    void (*on_decoded)(void *user_data, struct capture *capture, GError *error);
    void *user_data;
};

static void end_decoding(struct decoding *decoding, GError *error)
{
    if (error)
        g_clear_pointer(&decoding->capture, capture_release);
    clip_release(decoding->clip);
    decoding->on_decoded(decoding->user_data, decoding->capture, error);
    g_free(decoding);
}

/* Once the pass is watched, another worker may end the decoding at any moment. */
static void check_decoding(void *argument)
{
    struct decoding *decoding = argument;
    struct pass *pass = pass_retain(capture_pass(decoding->capture));
    if (pass_summarize(pass).is_finished ||
        (pass_watch(pass).is_finished && pass_stop_watching(pass)))
        end_decoding(decoding, NULL);
    pass_release(pass);
}

static void on_progress(void *user_data, uint64_t id G_GNUC_UNUSED)
{
    pool_run(((struct decoding *)user_data)->pool, check_decoding, user_data);
}

static void begin_decoding(void *argument)
{
    struct decoding *decoding = argument;
    GError *error = NULL;
    if (capture_install(decoding->capture, decoding->clip->excerpt, decoding->dsos, &error))
        check_decoding(decoding);
    else
        end_decoding(decoding, error);
}

void clip_decode(struct clip *clip, struct capture_setup setup, GPtrArray *dsos,
                 void (*on_decoded)(void *user_data, struct capture *capture, GError *error),
                 void *user_data)
{
    struct decoding *decoding = g_new(struct decoding, 1);
    clip_describe(clip, &setup);
    setup.on_progress = on_progress;
    setup.progress_data = decoding;
    *decoding = (struct decoding){
        clip_retain(clip), capture_new(&setup), setup.pool, dsos, on_decoded, user_data};
    capture_set_state(decoding->capture, clip_state(clip));
    pool_run(setup.pool, begin_decoding, decoding);
}
