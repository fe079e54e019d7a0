#include "daemon/capture/forks.h"

#include "daemon/capture/steps.h"

/* A child that runs only after its parent has forked this many more starts with no frames. */
enum {
    MAX_BEQUESTS = 256
};

static void clear_bequest(void *bequest)
{
    legacy_release(((struct bequest *)bequest)->legacy);
}

/* Has the thread copy its stack now, for the child that it may have forked at the position. */
static void bequeath(struct capture *capture, struct track *track, int64_t position)
{
    if (!track->bequests) {
        track->bequests = g_array_new(false, false, sizeof(struct bequest));
        g_array_set_clear_func(track->bequests, clear_bequest);
    }
    if (track->bequests->len == MAX_BEQUESTS)
        g_array_remove_index(track->bequests, 0);
    struct bequest bequest = {position, legacy_new()};
    g_array_append_val(track->bequests, bequest);
    track->milestone = position;
    steps_post(capture, track,
               &(struct step){.type = STEP_FORK, .legacy = g_atomic_rc_box_acquire(bequest.legacy)},
               NULL);
}

static void inherit(struct capture *capture, struct track *child)
{
    const struct thread *thread = child->thread;
    struct track *parent = capture_find_track(capture, thread->parent);
    if (!parent || !parent->has_run)
        return;
    /* If the fork itself may have been lost, the parent's stack is of some earlier time. */
    bool is_stale = parent->lost_trace || parent->losses_seen != capture->general_losses;
    if (parent->milestone < thread->born && !is_stale)
        bequeath(capture, parent, thread->born);
    for (guint i = 0; parent->bequests && i < parent->bequests->len; i++) {
        const struct bequest *bequest = &g_array_index(parent->bequests, struct bequest, i);
        if (thread->born != bequest->position)
            continue;
        struct step step = {.type = STEP_INHERIT,
                            .legacy = g_atomic_rc_box_acquire(bequest->legacy)};
        steps_post(capture, child, &step, NULL);
        g_array_remove_index(parent->bequests, i);
        return;
    }
}

void forks_precede_run(struct capture *capture, struct track *track, const struct flow_slice *slice,
                       bool has_own_times)
{
    const struct thread *thread = track->thread;
    if (!has_own_times)
        return;
    if (track->has_run && slice->view.since > track->milestone)
        bequeath(capture, track, slice->view.since);
    track->milestone = MAX(track->milestone, slice->view.since);
    if (!track->has_run && !track->knows_of_loss && thread->parent && thread->pid == thread->tid)
        inherit(capture, track);
}
