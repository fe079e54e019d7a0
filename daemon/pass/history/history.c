#include "daemon/pass/history/history.h"

#include "daemon/pass/history/spans.h"

enum {
    /* A query decodes this much more than its span, at most. */
    USUAL_SPACING = 256 << 10,
    LEAST_SPACING = 4 << 10,
    LEAST_CHECKPOINTS = 16, /* in a full ring, unless they are large */
    TRACE_PER_CHECKPOINT_BYTE = 4,
    /* Requests that wait can make the ring twice its limit, and this much more. */
    WAITING_BYTES = 64 << 20,
    FIRST_OVERRUN_NS = 1000 * 1000,
};

struct history {
    struct history_setup pass;
    struct machine *machine;
    struct ring *ring;
    GQueue requests;
    enum history_phase phase;
    uint64_t charged;

    /* As they were at the last checkpoint. */

    uint64_t dealt_bytes;
    uint64_t sideband_records;
    int64_t dealt_through;
    uint64_t spacing;
    /* Threads that have been merged leave no state behind to say how late they ran. */
    int64_t forgotten_time;

    /* For trace that is only kept: when it ran, and by stream the latest time of any chunk. */
    int64_t first_time;
    int64_t last_time;
    GArray *stream_times;
};

static uint64_t limit_of(const struct history *history)
{
    uint64_t limit = history->pass.settings->history;
    uint64_t budget = budget_limit(machine_budget(history->machine), RESOURCE_HISTORY_BYTES);
    return history->pass.settings->history_is_fixed ? limit : MIN(limit, budget);
}

static void choose_spacing(struct history *history, size_t checkpoint_bytes)
{
    uint64_t limit = limit_of(history);
    uint64_t usual = CLAMP(limit / LEAST_CHECKPOINTS, LEAST_SPACING, USUAL_SPACING);
    history->spacing = MAX(usual, MIN(TRACE_PER_CHECKPOINT_BYTE * checkpoint_bytes, limit / 4));
}

static void add_checkpoint(struct history *history, struct ring_entry entry,
                           const GPtrArray *threads)
{

    history->dealt_bytes = history->pass.streams->dealt_bytes;
    history->sideband_records = machine_applied_records(history->machine);
    ring_add_checkpoint(history->ring, entry, threads);
}

struct history *history_new(const struct history_setup *setup)
{
    struct history *history = g_new(struct history, 1);
    struct machine *machine = store_machine(store_of_reader(setup->reader));
    *history = (struct history){
        .pass = *setup,
        .machine = machine,
        .ring = ring_new(machine),
        .forgotten_time = NO_TIME,
        .first_time = NO_TIME,
        .last_time = NO_TIME,
        .stream_times = g_array_new(false, true, sizeof(int64_t)),
    };
    choose_spacing(history, 0);
    if (setup->settings->history == 0)
        return history;
    sequencer_expect_checkpoints(setup->sequencer, FIRST_OVERRUN_NS);
    g_autoptr(GPtrArray) none = g_ptr_array_new();
    add_checkpoint(history, (struct ring_entry){checkpoint_new(machine), true, .time = NO_TIME},
                   none);
    return history;
}

void history_start_at(struct history *history, const struct pass_start *start)
{
    if (history->pass.settings->history == 0)
        return;
    ring_empty(history->ring);
    struct ring_entry entry = {g_atomic_rc_box_acquire(start->checkpoint), start->is_at_origin,
                               .time = start->range.from - 1};
    add_checkpoint(history, entry, start->threads);
}

void history_free(struct history *history)
{
    budget_give(machine_budget(history->machine), RESOURCE_HISTORY_BYTES, history->charged);
    ring_free(history->ring);
    g_array_unref(history->stream_times);
    g_free(history);
}

/*
 * Trace that is only kept has no stacks to save. A pass that starts here takes each stream to have
 * been untraced until its last earlier chunk ended.
 */
static void take_blank_checkpoint(struct history *history)
{
    const struct stream_queues *streams = history->pass.streams;
    int64_t earliest_end = history->last_time;
    ARRAY_FOR_EACH(const int64_t, time, history->stream_times)
        earliest_end = *time > 0 ? MIN(earliest_end, *time) : earliest_end;

    struct checkpoint *checkpoint = checkpoint_new(history->machine);
    checkpoint->needed_from = MAX(history->last_time, stream_queues_sideband_through(streams));
    checkpoint->losses = (struct loss_totals){0, 1, history->last_time, GAP_UNTRACED};
    for (guint i = 0; i < history->stream_times->len; i++) {
        int64_t ended = g_array_index(history->stream_times, int64_t, i);
        uint64_t next = stream_queues_at(streams, i)->next_number;
        struct stream_checkpoint stream = {
            .first_chunk = next,
            .next.chunk = next,
            .progress.order.stream = i,
            .losses = {ended > 0, GAP_UNTRACED, NO_ID, .accounted_to = earliest_end,
                       .ends_at = ended, .general_losses = 1, .sink_group = i},
        };
        checkpoint_add_stream(checkpoint, &stream);
    }
    g_autoptr(GPtrArray) none = g_ptr_array_new();
    bool is_timed = store_settings(store_of_reader(history->pass.reader))->timed;
    add_checkpoint(history,
                   (struct ring_entry){checkpoint, .time = is_timed ? history->last_time : NO_TIME},
                   none);
}

static void note_kept_chunk(struct history *history, const struct chunk *chunk)
{
    guint index = chunk->stream->index;
    if (index >= history->stream_times->len)
        g_array_set_size(history->stream_times, index + 1);
    g_array_index(history->stream_times, int64_t, index) = chunk->latest;
    history->last_time = MAX(history->last_time, chunk->latest);
    if (chunk->number == 0) {
        int64_t time = chunk_first_time(chunk);
        history->first_time = history->first_time < 0 ? time : MIN(history->first_time, time);
    }
    if (history->pass.streams->dealt_bytes >= history_next_checkpoint(history))
        take_blank_checkpoint(history);
}

void history_add_chunk(struct history *history, struct kept_chunk chunk)
{
    ring_add_chunk(history->ring, chunk);
    if (!history->pass.settings->keeps_only)
        return;
    store_item_set_queued(chunk.item, false);
    note_kept_chunk(history, chunk.item->chunk);
}

void history_add_sample(struct history *history, struct unwound *sample)
{
    ring_add_sample(history->ring, sample);
}

void history_forget_thread(struct history *history, const struct thread *thread)
{
    const struct thread_queue *queue = thread_queues_find(history->pass.threads, thread);
    if (queue)
        history->forgotten_time = MAX(history->forgotten_time, thread_queue_time(queue));
    ring_forget_thread(history->ring, thread);
}

static bool wants_checkpoint_now(const struct history *history)
{
    for (const GList *link = history->requests.head; link && ring_length(history->ring) == 0;
         link = link->next) {
        if (!((const struct history_request *)link->data)->has_had_checkpoint)
            return true;
    }
    return false;
}

uint64_t history_next_checkpoint(const struct history *history)
{
    if (history->phase >= HISTORY_IS_WHOLE)
        return UINT64_MAX;
    if (wants_checkpoint_now(history))
        return 0;
    if (history->pass.settings->history == 0)
        return UINT64_MAX;
    uint64_t sideband =
        ring_sideband_size(machine_applied_records(history->machine) - history->sideband_records);
    return history->dealt_bytes + history->spacing - MIN(sideband, history->spacing);
}

void history_take_checkpoint(struct history *history, int64_t needed_from)
{
    const struct history_setup *pass = &history->pass;
    for (const GList *link = history->requests.head; link; link = link->next)
        ((struct history_request *)link->data)->has_had_checkpoint = true;
    if (pass->settings->keeps_only) {
        take_blank_checkpoint(history);
        return;
    }

    /* A ring with no checkpoint has dropped their chunks. */
    if (ring_length(history->ring) == 0)
        sequencer_forget_overruns(pass->sequencer);
    g_autoptr(GPtrArray) threads = g_ptr_array_new_with_free_func(thread_checkpoint_release);
    struct checkpoint *checkpoint = sequencer_take_checkpoint(pass->sequencer, threads);
    checkpoint->needed_from = needed_from;
    checkpoint->last_track = thread_queues_last_number(pass->threads);
    for (guint i = 0; i < threads->len; i++) {
        struct thread_checkpoint *saved = threads->pdata[i];
        const struct thread_queue *queue = thread_queues_find(pass->threads, saved->thread);
        saved->track = queue ? thread_queue_number(queue) : 0;
    }
    bool is_at_origin = !pass->counts->span.has_dealt && checkpoint->last_track == 0;

    add_checkpoint(history,
                   (struct ring_entry){checkpoint, is_at_origin, .time = history->forgotten_time},
                   threads);

    if (pass->settings->history > 0 && history->dealt_through > 0)
        sequencer_expect_checkpoints(
            pass->sequencer, MAX((checkpoint->dealt_through - history->dealt_through) / 2, 1));
    history->dealt_through = checkpoint->dealt_through;
}

static struct span_facts facts_of(const struct history *history)
{
    const struct history_setup *pass = &history->pass;
    bool keeps_only = pass->settings->keeps_only;
    int64_t complete = sequencer_complete_through(pass->sequencer);
    return (struct span_facts){
        .capture = pass->capture,
        .ring = history->ring,
        .scope = &pass->settings->scope,
        .is_timed = store_settings(store_of_reader(pass->reader))->timed,
        .only_oldest_is_whole = keeps_only,
        .first = keeps_only ? history->first_time : pass->counts->span.first,
        .last = keeps_only ? history->last_time : pass->counts->span.last,
        .complete_through =
            keeps_only ? MIN(complete, stream_queues_sideband_through(pass->streams)) : complete,
    };
}

static struct pass_start *make_start(const struct history *history,
                                     const struct chosen_span *chosen)
{
    const struct stream_queues *streams = history->pass.streams;
    int64_t needed_from = ring_needed_from(history->ring, chosen->checkpoint);
    struct pass_start *start = pass_start_new(store_reader_new(history->pass.reader, needed_from));
    start->needed_from = needed_from;
    start->range = chosen->range;
    start->was_cut = chosen->was_cut;
    start->is_complete = chosen->is_complete;
    start->input = streams->input;
    start->input.sideband_watermark = stream_queues_sideband_through(streams);
    start->assumed_watermark = streams->assumed_watermark;
    if (start->is_complete)
        store_reader_stop(start->reader);

    for (guint i = 0; i < stream_queues_count(streams); i++) {
        const struct stream_queue *queue = stream_queues_at(streams, i);
        struct start_stream own = {queue->input, queue->assumed_watermark};
        if (start->is_complete && !stream_queue_head(queue) && !queue->input.is_receiving &&
            own.input.watermark < chosen->end && !streams->input.is_closed) {
            own.assumed_watermark = MAX(own.assumed_watermark, chosen->end);
            start->streams_behind++;
        }
        g_array_append_val(start->streams, own);
    }
    ring_fill_start(history->ring, chosen->checkpoint, chosen->end, start);
    unwinder_list(history->pass.unwinder, start->raw_samples);
    return start;
}

/* Returns whether the request now has its start or its error. */
static bool try_to_answer(const struct history *history, const struct span_facts *facts,
                          struct history_request *request)
{
    bool is_abandoned = history->phase == HISTORY_IS_ABANDONED;
    if (request->error)
        return true;
    if (ring_ready_length(history->ring) == 0) {
        bool may_get_one = ring_length(history->ring) > 0 ||
                           (history->phase < HISTORY_IS_WHOLE && !request->has_had_checkpoint);
        if (may_get_one && !is_abandoned)
            return false;
        spans_refuse(facts, &request->error);
        return true;
    }
    /* A checkpoint that was taken only for requests has nothing behind it. */
    bool needs_past = request->span.last != 0 || !request->span.has_from;
    if (history->pass.settings->history == 0 && needs_past &&
        !ring_at(history->ring, 0)->is_at_origin) {
        spans_refuse(facts, &request->error);
        return true;
    }
    struct chosen_span chosen;
    if (is_abandoned)
        request->must_hurry = true;
    if (!spans_choose(request, facts, &chosen, &request->error))
        return true;
    if (!chosen.is_complete && request->future == SPAN_IS_AWAITED)
        return false;
    request->start = make_start(history, &chosen);
    return true;
}

static void deliver_answer(void *pointer)
{
    struct history_request *request = pointer;
    request->on_answer(request, g_steal_pointer(&request->start), g_steal_pointer(&request->error));
}

void history_add_request(struct history *history, struct history_request *request)
{
    struct span_facts facts = facts_of(history);
    spans_fix(request, &facts, &request->error);
    g_queue_push_tail(&history->requests, request);
}

static void answer_requests(struct history *history)
{
    struct span_facts facts = facts_of(history);
    for (GList *link = history->requests.head, *next = NULL; link; link = next) {
        struct history_request *request = link->data;
        next = link->next;
        if (!try_to_answer(history, &facts, request))
            continue;
        g_queue_delete_link(&history->requests, link);
        pool_run(history->pass.pool, deliver_answer, request);
    }
}

/* The ring also has the chunks that are still queued, which are not history yet. */
static uint64_t queued_bytes(const struct history *history)
{
    return history->pass.streams->added_bytes - history->pass.streams->dealt_bytes;
}

static uint64_t size_of(const struct history *history)
{
    uint64_t size = ring_size(history->ring);
    return size - MIN(size, queued_bytes(history));
}

static bool is_oldest_awaited(const struct history *history)
{
    if (history->requests.length == 0 ||
        size_of(history) / 2 > limit_of(history) + WAITING_BYTES / 2)
        return false;
    if (ring_ready_length(history->ring) < 2 || history->pass.settings->keeps_only)
        return true;
    for (const GList *link = history->requests.head; link; link = link->next) {
        const struct span_choice *span = &((const struct history_request *)link->data)->span;
        if (!span->has_from || span->from <= ring_at(history->ring, 1)->time)
            return true;
    }
    return false;
}

uint64_t history_oldest(const struct history *history)
{
    /* While the next is on its way, a trigger that has yet to fire may need this one. */
    guint ready = ring_ready_length(history->ring);
    bool can_go = ready > 1 || (ready == 1 && ring_length(history->ring) == 1);
    return can_go && !history->pass.settings->history_is_fixed && !is_oldest_awaited(history)
               ? ring_at(history->ring, 0)->serial
               : 0;
}

static void drop_dealt_chunks(struct history *history)
{
    const struct stream_queues *streams = history->pass.streams;
    if (history->phase == HISTORY_IS_WHOLE) {
        ring_empty(history->ring);
        return;
    }
    bool has_room = limit_of(history) > 0 && size_of(history) <= limit_of(history);
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        const struct stream_queue *queue = stream_queues_at(streams, i);
        const struct queued_chunk *head = stream_queue_head(queue);
        uint64_t next = head ? head->chunk->number : queue->next_number;
        uint64_t first = head ? head->chunk->first_number : queue->next_first_number;
        ring_drop_chunks(history->ring, i, has_room ? first : next);
    }
}

static void settle(struct history *history)
{
    if (ring_length(history->ring) == 0)
        drop_dealt_chunks(history);
    bool is_free = history->pass.settings->history_is_fixed || limit_of(history) == 0;
    uint64_t size = is_free ? 0 : size_of(history);
    struct budget *budget = machine_budget(history->machine);
    if (size > history->charged)
        budget_charge(budget, RESOURCE_HISTORY_BYTES, size - history->charged);
    else if (size < history->charged)
        budget_give(budget, RESOURCE_HISTORY_BYTES, history->charged - size);
    history->charged = size;
}

void history_advance(struct history *history, enum history_phase phase, bool may_start_passes)
{
    struct ring *ring = history->ring;
    history->phase = phase;
    guint ready = ring_ready_length(ring);
    ring_update(ring);
    if (ring_ready_length(ring) > ready)
        choose_spacing(history, ring_at(ring, ring_ready_length(ring) - 1)->thread_bytes);
    if (history->requests.length > 0 && may_start_passes)
        answer_requests(history);
    while (history_oldest(history) != 0 &&
           (size_of(history) > limit_of(history) ||
            !ring_has_chunks_for(ring, ring_at(ring, 0)->checkpoint)))
        ring_drop_oldest(ring);
    settle(history);
}

bool history_give_way(struct history *history, unsigned share)
{
    bool can_drop = history_oldest(history) != 0;
    for (guint left = MAX(ring_length(history->ring) / share, 1);
         left > 0 && history_oldest(history) != 0; left--)
        ring_drop_oldest(history->ring);
    settle(history);
    return can_drop;
}

int64_t history_needed_from(const struct history *history)
{
    return ring_length(history->ring) > 0 ? ring_needed_from(history->ring, 0) : POSITION_NEVER;
}

struct held_history history_held(const struct history *history)
{
    if (history->pass.settings->history == 0)
        return (struct held_history){.from = NO_TIME, .to = NO_TIME};
    struct span_facts facts = facts_of(history);
    struct held_history held = spans_held(&facts);
    uint64_t bytes = ring_trace_bytes(history->ring);
    held.bytes = held.is_held ? bytes - MIN(bytes, queued_bytes(history)) : 0;
    return held;
}
