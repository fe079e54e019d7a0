#include "daemon/capture/exits.h"

#include "daemon/capture/steps.h"

enum {
    /* A thread runs on in the kernel after its exit record. */
    LAST_BREATH_NS = 200 * 1000 * 1000,
    /* Threads of further names are merged into a track with none. */
    MAX_MERGED_NAMES = 256,
};

static struct track *merged_track(struct capture *capture, const struct name *comm)
{
    static const struct thread nobody = {.pid = NO_ID, .tid = NO_ID, .cpu = NO_ID};
    GPtrArray *merged = capture->merged_tracks;
    for (guint i = 0; i < merged->len; i++) {
        if (((struct track *)merged->pdata[i])->merged_comm == comm)
            return merged->pdata[i];
    }
    if (comm && merged->len >= MAX_MERGED_NAMES)
        return merged_track(capture, NULL);
    struct track *track = track_new(capture, &nobody);
    track->is_merged = true;
    track->merged_comm = track->replayer->state.comm = comm;
    g_ptr_array_add(merged, track);
    return track;
}

/* Nothing else may be using either track, so neither needs its lock. */
static void merge(struct capture *capture, struct track *track, struct track *into)
{
    struct replayer *replayer = track->replayer;
    if (!replayer->frozen)
        replayer->frozen = frozen_new(&replayer->graph);
    frozen_add_to(replayer->frozen, &into->replayer->graph, true);
    into->instructions += track->instructions;
    sampler_pass_notices(&replayer->sampler, &into->replayer->sampler);
    capture->tracks_owing_notice -= track->owes_notice && into->owes_notice;
    into->owes_notice |= track->owes_notice;
    capture->limits_reached[LIMIT_EXITED_THREADS]++;
}

static void free_thread(struct capture *capture, const struct thread *thread)
{
    for (guint i = 0; i < capture->streams->len; i++) {
        struct stream_progress *progress = &capture_stream(capture, i)->progress;
        if (progress->last.thread == thread)
            progress->last = (struct thread_view){0};
        if (progress->gap.view.thread == thread)
            progress->has_gap = false;
    }
    struct track *track = capture_find_track(capture, thread);
    if (track) {
        capture->tracks->pdata[thread->index] = NULL;
        track_free(capture, track);
    }
    machine_free_thread(capture->machine, thread);
}

static bool is_in_use(const struct capture *capture, const struct track *track)
{
    for (guint i = 0; i < capture->streams->len; i++) {
        const struct stream_progress *progress = &capture_stream(capture, i)->progress;
        if (progress->flowing && progress->last.thread == track->thread)
            return true;
    }
    return track->is_scheduled || track->steps.length > 0;
}

static bool must_keep_all(const struct capture *capture)
{
    for (guint i = 0; i < capture->subscribers->len; i++) {
        if (((struct subscriber *)capture->subscribers->pdata[i])->observes != OBSERVES_NOTHING)
            return true;
    }
    return capture->readers > 0 || capture->closed;
}

void exits_advance(struct capture *capture, int64_t position)
{
    if (!capture->setup.settings.keeps_small || capture->closed)
        return;
    g_autoptr(GPtrArray) threads = g_ptr_array_new();
    machine_take_exited(capture->machine, position - (capture->setup.timed ? LAST_BREATH_NS : 0),
                        threads);
    for (guint i = 0; i < threads->len; i++) {
        struct track *track = capture_find_track(capture, threads->pdata[i]);
        if (track) {
            steps_post_end(capture, track);
            g_queue_push_tail(&capture->exited_tracks, track);
        } else {
            free_thread(capture, threads->pdata[i]);
        }
    }
}

void exits_merge_oldest(struct capture *capture)
{
    GQueue *exited = &capture->exited_tracks;
    size_t limit = capture->setup.settings.exited_threads;
    if (exited->length <= limit || must_keep_all(capture))
        return;
    for (guint excess = exited->length - (guint)limit; excess > 0; excess--) {
        struct track *track = g_queue_pop_head(exited);
        struct track *into = NULL;
        if (track->instructions > 0 || track->owes_notice)
            into = merged_track(capture, machine_last_comm(capture->machine, track->thread));
        if (is_in_use(capture, track) || (into && into->is_scheduled)) {
            g_queue_push_tail(exited, track);
            continue;
        }
        if (into)
            merge(capture, track, into);
        free_thread(capture, track->thread);
    }
}
