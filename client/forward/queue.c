#include "client/forward/queue.h"

#include <inttypes.h>

#include "client/base/terminal.h"

static void count(struct profile_count *profile_count, int64_t instructions)
{
    profile_count->profiles++;
    profile_count->instructions += instructions;
}

void queue_init(struct queue *queue, struct state *state, size_t max_bytes)
{
    *queue = (struct queue){.state = state, .max_bytes = max_bytes};
    GQueue stored = G_QUEUE_INIT;
    piece_load_all(state, &stored);
    while (stored.length > 0)
        queue_put_last(queue, g_queue_pop_head(&stored));
}

struct accounts queue_close(struct queue *queue)
{
    struct accounts *accounts = &queue->accounts;
    while (queue->pieces.head) {
        struct piece *piece = queue_take(queue, queue->pieces.head);
        count(state_is_file(queue->state) ? &accounts->kept : &accounts->dropped,
              piece->instructions);
        piece_free(piece);
    }
    return *accounts;
}

void queue_add(struct queue *queue, const struct origin *origin,
               const struct slice_of_profile *slice)
{
    queue_put_last(queue, piece_new(queue->state, origin, slice));
}

static int64_t taken_at(const GList *link)
{
    return ((const struct piece *)link->data)->origin.taken;
}

void queue_trim(struct queue *queue)
{
    while (queue->bytes > queue->max_bytes) {
        GList *oldest = queue->pieces.head;
        int64_t newest = INT64_MIN;
        for (GList *link = queue->pieces.head; link; link = link->next) {
            oldest = taken_at(link) < taken_at(oldest) ? link : oldest;
            newest = MAX(newest, taken_at(link));
        }
        if (!oldest || taken_at(oldest) == newest)
            return;
        queue_settle_dropped(queue, queue_take(queue, oldest), "the queue is full");
    }
}

struct piece *queue_take(struct queue *queue, GList *link)
{
    struct piece *piece = link->data;
    g_queue_delete_link(&queue->pieces, link);
    queue->bytes -= g_bytes_get_size(piece->profile);
    return piece;
}

void queue_put_first(struct queue *queue, struct piece *piece)
{
    g_queue_push_head(&queue->pieces, piece);
    queue->bytes += g_bytes_get_size(piece->profile);
}

void queue_put_last(struct queue *queue, struct piece *piece)
{
    g_queue_push_tail(&queue->pieces, piece);
    queue->bytes += g_bytes_get_size(piece->profile);
}

struct piece_split {
    struct state *state;
    const struct origin *origin;
    GQueue parts;
};

static void add_part(const struct slice_of_profile *slice, void *user_data)
{
    struct piece_split *split = user_data;
    g_queue_push_tail(&split->parts, piece_new(split->state, split->origin, slice));
}

void queue_split(struct queue *queue, struct piece *piece, const struct profile *profile,
                 struct slice_limits limits)
{
    struct piece_split split = {queue->state, &piece->origin, G_QUEUE_INIT};
    state_begin(queue->state);
    slices_cut(profile, limits, add_part, &split);
    piece_remove(queue->state, piece);
    state_commit(queue->state);
    while (split.parts.length > 0)
        queue_put_first(queue, g_queue_pop_tail(&split.parts));
}

void queue_settle_sent(struct queue *queue, struct piece *piece)
{
    count(&queue->accounts.sent, piece->instructions);
    piece_remove(queue->state, piece);
}

void queue_settle_dropped(struct queue *queue, struct piece *piece, const char *reason)
{
    queue_note_missed(queue, piece->instructions, reason);
    piece_remove(queue->state, piece);
}

void queue_note_missed(struct queue *queue, int64_t instructions, const char *reason)
{
    const struct profile_count *all = &queue->accounts.dropped;
    count(&queue->accounts.dropped, instructions);
    terminal_say("dropped a profile of %" PRId64 " instructions (so far %" PRId64 " of %" PRId64
                 "): %s",
                 instructions, all->profiles, all->instructions, reason);
}
