#include "client/forward/upload_batch.h"

#include "client/forward/pyroscope.h"
#include "client/live/live.h"
#include "proto/wire.h"

enum {
    MOST_PIECES = 256
};

void upload_batch_clear(struct upload_batch *batch)
{
    g_queue_clear(&batch->pieces);
    json_decref(batch->series);
    *batch = (struct upload_batch){0};
}

static bool add(struct upload_batch *batch, struct piece *piece, const struct profile *profile,
                int64_t most_bytes)
{
    struct pprof_options times = {.time_nanos = piece->origin.time,
                                  .duration_nanos = piece->origin.duration};
    int64_t bytes = 0;
    g_autoptr(json_t) series =
        pyroscope_series(profile, times, piece->origin.labels, piece->uuid, &bytes);
    if (batch->bytes + bytes > most_bytes)
        return false;
    json_array_append(batch->series, series);
    g_queue_push_tail(&batch->pieces, piece);
    batch->bytes += bytes;
    return true;
}

void upload_batch_start(struct upload_batch *batch, struct piece *piece,
                        const struct profile *profile)
{
    upload_batch_clear(batch);
    batch->series = json_array();
    add(batch, piece, profile, INT64_MAX);
}

void upload_batch_fill(struct upload_batch *batch, struct queue *queue,
                       const struct backoff *backoff, const struct server_limits *limits)
{
    double now = live_now();
    for (GList *next = queue->pieces.head;
         next && batch->pieces.length < MOST_PIECES && batch->bytes < limits->batch_bytes;) {
        GList *link = next;
        next = link->next;
        struct piece *piece = link->data;
        if (piece->goes_alone || backoff_due(backoff, piece->series) > now)
            continue;
        if (piece_must_redate(piece, limits))
            piece_redate(queue->state, piece);
        g_autoptr(Profile) profile = piece_read_profile(piece);
        if (!profile || slices_measure(profile).weight > limits->weight ||
            !add(batch, piece, profile, limits->batch_bytes))
            return;
        queue_take(queue, link);
    }
}

GBytes *upload_batch_seal(struct upload_batch *batch, struct state *state)
{
    state_begin(state);
    for (GList *link = batch->pieces.head; link; link = link->next) {
        struct piece *piece = link->data;
        piece->was_in_doubt = piece->is_in_doubt;
        piece_set_doubt(state, piece, true);
    }
    state_commit(state);
    return pyroscope_body(batch->series);
}

/*
 * Pyroscope's answer names each profile that failed, unless that one was too large to unpack. This
 * returns 0 for a piece that it names, as g_queue_find_custom() wants for a match.
 */
static int is_unnamed(const void *piece, const void *outcome)
{
    return !strstr(((const struct outcome *)outcome)->reply, ((const struct piece *)piece)->uuid);
}

void upload_batch_note_failure(struct upload_batch *batch, struct state *state,
                               const struct outcome *outcome)
{
    long status = outcome->status;
    bool is_unknown = status >= HTTP_SERVER_ERROR || (status == 0 && outcome->was_sent);
    bool is_partial =
        batch->pieces.length > 1 &&
        (status == HTTP_BAD_REQUEST || g_queue_find_custom(&batch->pieces, outcome, is_unnamed));
    state_begin(state);
    for (GList *link = batch->pieces.head; link; link = link->next) {
        struct piece *piece = link->data;
        bool may_have_passed = is_partial && is_unnamed(piece, outcome);
        piece_set_doubt(state, piece, piece->was_in_doubt || is_unknown || may_have_passed);
    }
    state_commit(state);
}
