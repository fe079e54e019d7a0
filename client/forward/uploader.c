#include "client/forward/uploader.h"

#include <math.h>

#include "client/base/terminal.h"
#include "client/forward/pyroscope.h"
#include "client/forward/upload_batch.h"
#include "client/live/live.h"

enum {
    /* A piece that is far too large is split in steps, as the limit may grow meanwhile. */
    MOST_PARTS = 8,
    /* A piece is dropped after failing this often while others succeeded. */
    MOST_LONE_FAILURES = 10,
    /*
     * After this many 429s in a row, a piece larger than any accepted so far is assumed to exceed
     * the server's burst size. It cannot have been stored, so it may be split.
     */
    MOST_THROTTLES = 6,
    /*
     * A piece that has been in doubt for less than this time, or this share of its age, is assumed
     * not to have become too old meanwhile.
     */
    SAME_VERDICT_SECONDS = 60,
    SAME_VERDICT_DIVISOR = 100,
};

/* The request that is under way. */
struct attempt {
    struct piece *piece; /* NULL if there is none */
    struct profile *profile;
    struct slice_size size;
    struct upload_batch batch; /* that piece first */
    GBytes *body;
    /*
     * A refused piece may be too large, too old or refused for another reason. One of its samples
     * is sent alone to find out which, while the rest waits here.
     */
    struct piece *rest;
    int64_t refused_weight;
    double refused_age; /* of a piece that is being tried again with another time; or 0 */
};

struct uploader {
    struct event_base *base;
    struct queue *queue;
    struct poster *poster;
    struct backoff *backoff;
    struct server_limits limits;
    struct attempt attempt;
    struct event *timer;
    double paced_until;
    int64_t successes;
    bool has_redated;
    struct event *deadline; /* set only while the queue is being drained */
    double patience;
};

/* Ends the attempt, and returns its piece. Others of its batch go back to the queue. */
static struct piece *end_attempt(struct uploader *uploader)
{
    struct attempt attempt = uploader->attempt;
    uploader->attempt = (struct attempt){0};
    profile_free(attempt.profile);
    g_clear_pointer(&attempt.body, g_bytes_unref);
    while (attempt.batch.pieces.length > 1)
        queue_put_first(uploader->queue, g_queue_pop_tail(&attempt.batch.pieces));
    upload_batch_clear(&attempt.batch);
    if (attempt.rest)
        queue_put_first(uploader->queue, attempt.rest);
    live_set_timer(uploader->timer, 0);
    return attempt.piece;
}

/* False if the piece is damaged, and has been dropped. */
static bool begin_attempt(struct uploader *uploader, GList *link)
{
    struct attempt *attempt = &uploader->attempt;
    attempt->piece = queue_take(uploader->queue, link);
    attempt->profile = piece_read_profile(attempt->piece);
    if (attempt->profile)
        attempt->size = slices_measure(attempt->profile);
    else
        queue_settle_dropped(uploader->queue, end_attempt(uploader), "it is damaged in the state");
    return attempt->profile != NULL;
}

static void split_attempt(struct uploader *uploader, struct slice_limits cut)
{
    g_autoptr(Profile) profile = g_steal_pointer(&uploader->attempt.profile);
    queue_split(uploader->queue, end_attempt(uploader), profile, cut);
}

static bool can_split(const struct attempt *attempt)
{
    return attempt->size.samples > 1 && !attempt->piece->is_in_doubt;
}

static void send_attempt(struct uploader *uploader, bool may_share)
{
    struct attempt *attempt = &uploader->attempt;
    upload_batch_start(&attempt->batch, attempt->piece, attempt->profile);
    if (may_share)
        upload_batch_fill(&attempt->batch, uploader->queue, uploader->backoff, &uploader->limits);
    g_clear_pointer(&attempt->body, g_bytes_unref);
    attempt->body = upload_batch_seal(&attempt->batch, uploader->queue->state);
    uploader->paced_until = live_now() + (double)attempt->batch.bytes / uploader->limits.rate;
    if (state_check(uploader->queue->state, NULL))
        poster_send(uploader->poster, attempt->body);
    else
        event_base_loopbreak(uploader->base);
}

/* The first piece whose series may be tried now. If there is none, sets *due to when one may. */
static GList *find_ready(const struct uploader *uploader, double *due)
{
    double now = live_now();
    *due = uploader->paced_until;
    if (*due > now)
        return NULL;
    *due = INFINITY;
    for (GList *link = uploader->queue->pieces.head; link; link = link->next) {
        double own = backoff_due(uploader->backoff, ((const struct piece *)link->data)->series);
        if (own <= now)
            return link;
        *due = MIN(*due, own);
    }
    return NULL;
}

static void start_next(struct uploader *uploader)
{
    double due = 0;
    GList *link = find_ready(uploader, &due);
    if (!link) {
        live_set_timer(uploader->timer, due - live_now());
        return;
    }
    if (!begin_attempt(uploader, link))
        return;
    const struct attempt *attempt = &uploader->attempt;
    if (attempt->size.weight > uploader->limits.weight && can_split(attempt)) {
        int64_t limit = MAX(uploader->limits.weight, attempt->size.weight / MOST_PARTS);
        split_attempt(uploader, (struct slice_limits){limit, limit});
        return;
    }
    if (piece_must_redate(attempt->piece, &uploader->limits))
        piece_redate(uploader->queue->state, attempt->piece);
    /* During an outage pieces go singly, so that as few as possible end up in doubt. */
    send_attempt(uploader, !attempt->piece->goes_alone && !backoff_is_failing(uploader->backoff));
}

static void on_timer(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct uploader *uploader = user_data;
    if (uploader->attempt.piece)
        return;
    if (uploader->queue->pieces.length > 0)
        start_next(uploader);
    else if (uploader->patience > 0)
        event_base_loopbreak(uploader->base);
}

static void on_taken(struct uploader *uploader)
{
    struct attempt *attempt = &uploader->attempt;
    struct queue *queue = uploader->queue;
    server_limits_note_taken(&uploader->limits, attempt->size.weight, piece_age(attempt->piece),
                             queue->bytes > queue->max_bytes / 2);
    if (attempt->refused_age != 0) {
        server_limits_note_refused_age(&uploader->limits, attempt->refused_age);
        if (!uploader->has_redated)
            terminal_say("the server refuses a profile that was traced %.0f minutes ago: such ones "
                         "are dated now, and have the label " PYROSCOPE_TRUE_HOUR_LABEL,
                         attempt->refused_age / 60);
        uploader->has_redated = true;
    } else if (attempt->rest) {
        server_limits_note_too_large(&uploader->limits, attempt->refused_weight);
    }
    if (backoff_note_success(uploader->backoff, attempt->piece->series))
        terminal_say("the server takes profiles again");
    while (attempt->batch.pieces.length > 1) {
        struct piece *other = g_queue_pop_tail(&attempt->batch.pieces);
        backoff_note_success(uploader->backoff, other->series);
        queue_settle_sent(queue, other);
    }
    uploader->successes++;
    if (uploader->patience > 0)
        live_set_timer(uploader->deadline, uploader->patience);
    queue_settle_sent(uploader->queue, end_attempt(uploader));
}

/*
 * For a failure that may be temporary. The piece goes last, so that it cannot keep the others
 * waiting.
 */
static void on_temporary_failure(struct uploader *uploader, const struct outcome *outcome)
{
    bool is_brief = outcome->status == HTTP_TOO_MANY &&
                    server_limits_note_throttled(&uploader->limits, uploader->attempt.size.weight);
    bool is_largest = uploader->attempt.size.weight > uploader->limits.taken_weight;
    struct piece *piece = end_attempt(uploader);
    piece->throttles = outcome->status == HTTP_TOO_MANY ? piece->throttles + 1 : 0;
    if (piece->throttles >= MOST_THROTTLES && is_largest)
        piece_set_doubt(uploader->queue->state, piece, false);
    double wait = backoff_note_failure(uploader->backoff, piece->series, outcome, is_brief);
    piece->goes_alone |= outcome->status != 0;
    piece->lone_failures += piece->failed_after >= 0 && piece->failed_after < uploader->successes;
    piece->failed_after = uploader->successes;
    if (piece->lone_failures >= MOST_LONE_FAILURES) {
        queue_settle_dropped(uploader->queue, piece, outcome->text);
        return;
    }
    uploader->queue->accounts.retries++;
    terminal_say("will try again in %.2f s: %s", wait, outcome->text);
    queue_put_last(uploader->queue, piece);
}

static void drop_attempt(struct uploader *uploader, const char *reason)
{
    struct piece *rest = g_steal_pointer(&uploader->attempt.rest);
    struct piece *piece = end_attempt(uploader);
    if (rest) {
        piece->instructions += rest->instructions;
        piece_remove(uploader->queue->state, rest);
    }
    queue_settle_dropped(uploader->queue, piece, reason);
}

static void try_one_sample(struct uploader *uploader)
{
    GQueue *pieces = &uploader->queue->pieces;
    int64_t weight = uploader->attempt.size.weight;
    split_attempt(uploader, (struct slice_limits){.first = 0, .others = INT64_MAX});
    if (!begin_attempt(uploader, pieces->head))
        return;
    uploader->attempt.rest = queue_take(uploader->queue, pieces->head);
    uploader->attempt.refused_weight = weight;
    send_attempt(uploader, false);
}

/*
 * Whether a piece in doubt may have been stored, and be refused now only for its age. Any other
 * refusal shows that the server never stored it.
 */
static bool may_have_grown_too_old(const struct uploader *uploader, const struct piece *piece)
{
    double age = piece_age(piece);
    double wait = (double)g_get_real_time() / G_USEC_PER_SEC - (double)piece->doubted_since;
    return age > uploader->limits.taken_age &&
           wait > MAX(SAME_VERDICT_SECONDS, age / SAME_VERDICT_DIVISOR) &&
           !server_limits_refuses_age(&uploader->limits, age - wait);
}

static void on_refusal(struct uploader *uploader, const struct outcome *outcome)
{
    struct attempt *attempt = &uploader->attempt;
    const struct piece *piece = attempt->piece;
    if (outcome->status == HTTP_TOO_LARGE || !may_have_grown_too_old(uploader, piece))
        piece_set_doubt(uploader->queue->state, attempt->piece, false);
    if (can_split(attempt) && !piece_must_redate(piece, &uploader->limits)) {
        uploader->queue->accounts.retries++;
        try_one_sample(uploader);
    } else if (piece_can_redate(piece)) {
        uploader->queue->accounts.retries++;
        attempt->refused_age = piece_age(attempt->piece);
        piece_redate(uploader->queue->state, attempt->piece);
        send_attempt(uploader, false);
    } else {
        drop_attempt(uploader, outcome->text);
    }
}

/* Each piece is then sent again by itself, which shows which one was the cause. */
static void on_batch_failure(struct uploader *uploader, const struct outcome *outcome)
{
    const struct upload_batch *batch = &uploader->attempt.batch;
    for (GList *link = batch->pieces.head; link; link = link->next)
        ((struct piece *)link->data)->goes_alone = true;
    if (outcome->status == HTTP_TOO_MANY || outcome->status == HTTP_TOO_LARGE ||
        outcome->status == 0)
        server_limits_note_batch_too_large(&uploader->limits, batch->bytes);
    if (outcome->status == HTTP_TOO_MANY || outcome->status >= HTTP_SERVER_ERROR ||
        outcome->status == 0) {
        on_temporary_failure(uploader, outcome);
        return;
    }
    uploader->queue->accounts.retries++;
    queue_put_first(uploader->queue, end_attempt(uploader));
}

static void on_outcome(const struct outcome *outcome, void *user_data)
{
    struct uploader *uploader = user_data;
    long status = outcome->status;
    if (status / 100 == 2) {
        on_taken(uploader);
        return;
    }
    upload_batch_note_failure(&uploader->attempt.batch, uploader->queue->state, outcome);
    /* 401 and 403 are temporary, because the credentials file may be corrected. */
    bool blames_no_piece =
        !outcome->was_sent || status == HTTP_UNAUTHORIZED || status == HTTP_FORBIDDEN;
    bool is_temporary = blames_no_piece || status == 0 || status == HTTP_TIMEOUT ||
                        status == HTTP_TOO_MANY || status >= HTTP_SERVER_ERROR;
    if (uploader->attempt.batch.pieces.length > 1 && !blames_no_piece)
        on_batch_failure(uploader, outcome);
    else if (is_temporary)
        on_temporary_failure(uploader, outcome);
    else if (status == HTTP_BAD_REQUEST || status == HTTP_TOO_LARGE || status == HTTP_UNPROCESSABLE)
        on_refusal(uploader, outcome);
    else
        drop_attempt(uploader, outcome->text);
}

static void on_deadline(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *base)
{
    event_base_loopbreak(base);
}

struct uploader *uploader_new(struct event_base *base, struct queue *queue,
                              struct poster_target target, double first_delay)
{
    struct uploader *uploader = g_new(struct uploader, 1);
    *uploader = (struct uploader){
        .base = base,
        .queue = queue,
        .poster = poster_new(base, target, on_outcome, uploader),
        .backoff = backoff_new(first_delay),
        .limits = server_limits_defaults(),
        .timer = evtimer_new(base, on_timer, uploader),
        .deadline = evtimer_new(base, on_deadline, base),
    };
    uploader_wake(uploader);
    return uploader;
}

void uploader_free(struct uploader *uploader)
{
    poster_free(uploader->poster);
    if (uploader->attempt.piece)
        queue_put_first(uploader->queue, end_attempt(uploader));
    backoff_free(uploader->backoff);
    event_free(uploader->timer);
    event_free(uploader->deadline);
    g_free(uploader);
}

void uploader_wake(struct uploader *uploader)
{
    live_set_timer(uploader->timer, 0);
}

void uploader_drain(struct uploader *uploader, double patience)
{
    uploader->patience = patience;
    live_set_timer(uploader->deadline, patience);
    backoff_reset(uploader->backoff);
    uploader_wake(uploader);
}
