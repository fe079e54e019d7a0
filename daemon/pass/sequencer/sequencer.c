#include "daemon/pass/sequencer/sequencer.h"

#include "daemon/pass/sequencer/absences.h"
#include "daemon/pass/sequencer/forks.h"
#include "daemon/pass/sequencer/resumption.h"
#include "daemon/pass/sequencer/waiting.h"

enum {
    /* Only one has to agree with the trace after each loss, so dropping some costs little. */
    MAX_SAMPLES_PER_THREAD = 256,
};

struct sequencer {
    struct stream_queues *streams;
    struct pass_counts *counts;
    const struct pass_settings *settings;

    struct sequencer_state state;
    struct resumption resumption;
    struct waiting waiting;
    int64_t exits_dealt_through;
};

/* A stream's next slice. */
struct next_slice {
    struct queued_chunk *source;
    const struct flow_slice *slice;
    struct order order;
};

static void post(void *user_data, const struct thread *thread, const struct step *step,
                 struct queued_chunk *source)
{
    struct sequencer_state *state = user_data;
    progress_edit_thread(&state->progress, thread)->has_steps = true;
    overruns_post(&state->overruns, thread, step, source);
}

struct sequencer *sequencer_new(const struct sequencer_setup *setup)
{
    const struct pass_settings *settings = setup->settings;
    struct sequencer *sequencer = g_new(struct sequencer, 1);
    struct sequencer_state *state = &sequencer->state;
    *sequencer = (struct sequencer){
        .streams = setup->streams,
        .counts = setup->counts,
        .settings = settings,
        .state = {.overruns.output = setup->output, .output = {post, state}},
        .waiting.patience = settings->live ? settings->quiet_cpu : 0,
    };
    progress_init(&state->progress, setup->streams, setup->machine);
    state->losses = losses_new(&state->progress, setup->counts, settings->live);
    state->forks = forks_new(&state->progress, state->losses, state->output);
    return sequencer;
}

void sequencer_free(struct sequencer *sequencer)
{
    resumption_clear(&sequencer->resumption);
    overruns_clear(&sequencer->state.overruns);
    forks_free(sequencer->state.forks);
    losses_free(sequencer->state.losses);
    progress_clear(&sequencer->state.progress);
    g_free(sequencer);
}

void sequencer_note_input(struct sequencer *sequencer, int64_t now)
{
    progress_add_streams(&sequencer->state.progress);
    losses_add_streams(sequencer->state.losses);
    waiting_note_input(&sequencer->waiting, sequencer->streams, now);
}

static struct stream_progress *stream_of(const struct sequencer *sequencer,
                                         const struct chunk *chunk)
{
    return progress_of_stream(&sequencer->state.progress, chunk->stream);
}

static struct thread_progress *meet_thread(struct sequencer *sequencer, const struct thread *thread)
{
    losses_add_thread(sequencer->state.losses, thread);
    return progress_edit_thread(&sequencer->state.progress, thread);
}

void sequencer_add_sample(struct sequencer *sequencer, struct unwound *sample)
{
    GQueue *samples = &meet_thread(sequencer, sample->view.thread)->samples;
    g_queue_push_tail(samples, sample);
    /* The oldest stays, since it can complete the most of the trace. */
    if (samples->length > MAX_SAMPLES_PER_THREAD)
        unwound_release(g_queue_pop_nth(samples, MAX_SAMPLES_PER_THREAD / 2));
}

static void post_gap(struct sequencer *sequencer, const struct chunk *chunk,
                     struct thread_view view, struct flow_slice gap)
{
    gap.view = view;
    meet_thread(sequencer, view.thread)->knows_of_loss |= gap_hides_calls(gap.gap.reason);
    step_output_post(&sequencer->state.output, view.thread,
                     (struct step){.type = STEP_GAP, .cpu = chunk->origin.cpu, .slice = gap});
}

static bool says_nothing_new(const struct stream_progress *stream, const struct flow_slice *gap)
{
    if (stream->is_flowing)
        return false;
    if (!gap_is_loss(gap->gap.reason))
        return true;
    return stream->has_gap && stream->gap.gap.reason == gap->gap.reason &&
           stream->gap.view.thread == gap->view.thread &&
           stream->gap.gap.place.dso == gap->gap.place.dso &&
           (gap->gap.bytes == 0 || gap->gap.reason == GAP_MISSING_IMAGE);
}

/* Who is told of a gap: its own thread, or else whoever is most likely to have run. */
static struct thread_view owner_of_gap(const struct sequencer *sequencer, const struct chunk *chunk,
                                       const struct flow_slice *gap)
{
    const struct trace_origin *origin = &chunk->origin;
    const struct stream_progress *stream = stream_of(sequencer, chunk);
    if (gap->view.thread)
        return gap->view;
    if (stream->current.thread && (stream->is_flowing || origin->tid == NO_ID))
        return stream->current;
    return machine_view_thread(origin->machine, origin->tid, origin->cpu, origin->stream,
                               &origin->buffer);
}

static void count_missing(struct sequencer *sequencer, const struct flow_slice *slice, bool is_new)
{
    const struct flow_gap *gap = &slice->gap;
    if (gap->reason == GAP_MISSING_IMAGE && gap->place.dso &&
        pass_counts_take_time(sequencer->counts, slice->time))
        pass_counts_add_missing(sequencer->counts, gap->place.dso,
                                (struct missing_cost){is_new, gap->bytes});
}

static void deal_gap(struct sequencer *sequencer, const struct chunk *chunk,
                     const struct flow_slice *gap)
{
    struct stream_progress *stream = stream_of(sequencer, chunk);
    count_missing(sequencer, gap, true);
    post_gap(sequencer, chunk, owner_of_gap(sequencer, chunk, gap), *gap);
    /* The record of a gap that ends an execution has the time of that end. */
    int64_t time = stream->is_flowing && chunk->origin.clock ? stream->last_dated : gap->time;
    sequencer->counts->gaps[gap->gap.reason] += pass_counts_take_time(sequencer->counts, time);
    if (gap_hides_switches(gap->gap.reason))
        losses_begin(sequencer->state.losses, chunk, gap->gap.reason);
    else if (gap->gap.reason == GAP_MISSING_IMAGE)
        losses_end(sequencer->state.losses, chunk->stream, gap->position);
    stream->is_flowing = false;
    stream->has_gap = true;
    stream->gap = *gap;
}

/*
 * A gap ends the execution before it. That cannot wait for the gap's turn, since the thread may go
 * on elsewhere first. Returns whether nothing is left to do when the turn comes.
 */
static bool join_gap(struct sequencer *sequencer, const struct chunk *chunk,
                     const struct flow_slice *gap)
{
    struct stream_progress *stream = stream_of(sequencer, chunk);
    if (says_nothing_new(stream, gap)) {
        count_missing(sequencer, gap, false);
        return true;
    }
    if (!stream->is_flowing || !stream->current.thread)
        return false;
    if (!gap->view.thread || gap->view.thread == stream->current.thread) {
        deal_gap(sequencer, chunk, gap);
        return true;
    }
    struct flow_slice copy = *gap;
    copy.gap.is_next_threads = true;
    post_gap(sequencer, chunk, stream->current, copy);
    stream->is_flowing = stream->has_gap = false;
    return false;
}

/* Likewise, an execution shows at once how the one before it in its stream ended. */
static void join_execution(struct sequencer *sequencer, const struct chunk *chunk,
                           const struct flow_slice *slice)
{
    struct stream_progress *stream = stream_of(sequencer, chunk);
    if (!stream->is_flowing || !stream->current.thread)
        return;
    if (stream->next_ip != 0 && stream->next_ip != slice->execution.start.ip) {
        struct flow_slice gap = {.is_gap = true, .time = slice->time};
        gap.gap = (struct flow_gap){.reason = GAP_WRONG_IMAGE, .place.ip = stream->next_ip};
        join_gap(sequencer, chunk, &gap);
    } else if (stream->current.thread != slice->view.thread) {
        step_output_post(&sequencer->state.output, stream->current.thread,
                         (struct step){.type = STEP_SWITCH_OUT, .slice = *slice});
        stream->current = slice->view;
        stream->has_switched = true;
    }
}

static struct order order_in_buffer(const struct chunk *chunk, uint32_t byte)
{
    return (struct order){(uint64_t)chunk->origin.buffer.at, chunk_input_offset(chunk, byte),
                          chunk->stream->index};
}

static struct order order_of(const struct sequencer *sequencer, const struct chunk *chunk,
                             const struct flow_slice *slice)
{
    if (!sequencer->streams->input.by_timestamps)
        return order_in_buffer(chunk, slice->byte);
    /* With no timestamp, it follows on from the last; but not from before its buffer began. */
    uint64_t stamp = stream_of(sequencer, chunk)->order.stamp;
    if (chunk->origin.clock)
        stamp = MAX(stamp, (uint64_t)chunk->origin.buffer.since);
    return (struct order){slice->stamp ?: stamp, 0, chunk->stream->index};
}

static void resume_stream(struct sequencer *sequencer, struct queued_chunk *head)
{
    if (resumption_skip(&sequencer->resumption, &sequencer->state, sequencer->counts, head))
        return;
    /* What lies between the checkpoint and the next slice is not known, nor whom that has hit. */
    int64_t position = stream_of(sequencer, head->chunk)->last_dated;
    deal_gap(sequencer, head->chunk,
             &(struct flow_slice){true, .time = head->chunk->origin.timed ? position : NO_TIME,
                                  .position = position, .gap.reason = GAP_LATE});
    losses_begin(sequencer->state.losses, head->chunk, GAP_LATE);
}

/* A thread that goes straight on is needed a little longer, to show where its last branch led. */
static bool is_after_scope(const struct sequencer *sequencer, const struct next_slice *next)
{
    const struct stream_progress *stream = stream_of(sequencer, next->source->chunk);
    uint64_t end = (uint64_t)pass_settings_end(sequencer->settings);
    bool goes_straight_on = stream->is_flowing && !stream->has_switched && !next->slice->is_gap;
    return sequencer->streams->input.has_own_times && next->order.stamp > end &&
           !(goes_straight_on && stream->order.stamp <= end);
}

/* Finds the stream's next slice that must wait for its turn, if that has been decoded. */
static bool find_candidate(struct sequencer *sequencer, struct stream_queue *queue,
                           struct next_slice *candidate)
{
    if (queue->has_ended)
        stream_queues_end(sequencer->streams, queue);
    for (struct queued_chunk *head = NULL;
         (head = stream_queue_head(queue)) && head->state == CHUNK_DECODED;
         stream_queues_pop(sequencer->streams, queue)) {
        if (sequencer->resumption.pending > 0)
            resume_stream(sequencer, head);
        const GArray *slices = head->flow->slices;
        for (; head->next_slice < slices->len; head->next_slice++) {
            const struct flow_slice *slice =
                &g_array_index(slices, struct flow_slice, head->next_slice);
            if (!slice->is_gap)
                join_execution(sequencer, head->chunk, slice);
            else if (join_gap(sequencer, head->chunk, slice))
                continue;
            *candidate = (struct next_slice){head, slice, order_of(sequencer, head->chunk, slice)};
            if (!is_after_scope(sequencer, candidate))
                return true;
            stream_queues_end(sequencer->streams, queue);
            return false;
        }
    }
    return false;
}

struct order sequencer_floor(const struct sequencer *sequencer, const struct stream_queue *queue)
{
    const struct queued_chunk *head = stream_queue_head(queue);
    const struct stream_input *input = &queue->input;
    if (sequencer->streams->input.by_timestamps || (!head && !input->is_receiving))
        return progress_of_stream(&sequencer->state.progress, queue->stream)->order;
    if (head)
        return order_in_buffer(head->chunk, 0);
    return (struct order){(uint64_t)input->receiving_position, input->receiving_offset,
                          queue->stream->index};
}

enum hindrance {
    HINDRANCE_NONE,
    HINDRANCE_DECODING, /* a worker will get to it */
    HINDRANCE_AGENT,    /* it lacks trace, or the sideband for the trace that it has */
};

/* Why the stream may yet give a slice with this order and position, or an earlier one. */
static enum hindrance hindrance_of(const struct sequencer *sequencer,
                                   const struct stream_queue *queue, struct order order,
                                   int64_t position)
{
    const struct stream_queues *streams = sequencer->streams;
    const struct queued_chunk *head = stream_queue_head(queue);
    if ((head ? head->state == CHUNK_DECODED || queue->has_ended : queue->has_all_chunks) ||
        !order_precedes(sequencer_floor(sequencer, queue), order))
        return HINDRANCE_NONE;
    if (head)
        return head->chunk->origin.buffer.horizon <= stream_queues_sideband_through(streams)
                   ? HINDRANCE_DECODING
                   : HINDRANCE_AGENT;
    if (position <= stream_queues_assumed_for(streams, queue))
        return HINDRANCE_NONE;
    if (queue->input.is_receiving)
        return HINDRANCE_DECODING;
    return position <= queue->input.watermark ? HINDRANCE_NONE : HINDRANCE_AGENT;
}

/* Whether trace that has yet to come may show the thread before the position. */
static bool awaits_trace(const struct sequencer *sequencer, const struct next_slice *next,
                         const struct thread *thread, int64_t position)
{
    g_auto(Absence) absence =
        absence_find(&sequencer->state.progress, thread, next->source->chunk->stream, position);
    for (guint i = 0; i < stream_queues_count(sequencer->streams); i++) {
        const struct stream_queue *queue = stream_queues_at(sequencer->streams, i);
        if (hindrance_of(sequencer, queue, next->order, position) == HINDRANCE_AGENT &&
            absence_reaches(&absence, queue->stream, stream_queue_shown_through(queue)))
            return true;
    }
    return false;
}

static bool must_wait(struct sequencer *sequencer, const struct next_slice *next)
{
    const struct flow_slice *slice = next->slice;
    bool some_are_behind = false;
    for (guint i = 0; i < stream_queues_count(sequencer->streams); i++) {
        enum hindrance hindrance = hindrance_of(sequencer, stream_queues_at(sequencer->streams, i),
                                                next->order, slice->position);
        if (hindrance == HINDRANCE_DECODING)
            return true;
        some_are_behind |= hindrance == HINDRANCE_AGENT;
    }
    if (!some_are_behind || !sequencer->settings->live)
        return some_are_behind;
    const struct thread *thread = slice->view.thread;
    const struct stream_progress *own = stream_of(sequencer, next->source->chunk);
    if (!thread || (own->is_flowing && !own->has_switched && !slice->is_gap))
        return false;
    bool waits = awaits_trace(sequencer, next, thread, slice->position) ||
                 (forks_may_inherit(sequencer->state.forks, thread) &&
                  awaits_trace(sequencer, next, thread->parent, thread->born));
    if (waits)
        waiting_begin(&sequencer->waiting, sequencer->streams, slice->position);
    return waits;
}

/* Posts the stack samples that may be from the execution, up to its buffer's horizon. */
static void post_samples(struct sequencer *sequencer, struct thread_progress *thread,
                         const struct flow_slice *slice, int64_t horizon)
{
    /* The execution may go on past its last timestamp, so one later sample goes too. */
    int64_t end = MAX(slice->position, slice->execution.last_dated);
    for (struct unwound *next = NULL;
         (next = g_queue_peek_head(&thread->samples)) && next->position <= horizon;) {
        bool is_later = next->position > end;
        g_queue_pop_head(&thread->samples);
        step_output_post(&sequencer->state.output, thread->thread,
                         (struct step){.type = STEP_STACK_SAMPLE, .sample = next});
        if (is_later)
            break;
    }
}

/* Where the trace does not show that the thread left its CPU, switch records may. */
static struct time_off find_time_off(const struct chunk *chunk, const struct flow_slice *slice,
                                     struct thread_progress *thread)
{
    const struct trace_origin *origin = &chunk->origin;
    struct turn turn = {0};
    bool had_turn = thread->has_turn;
    uint64_t before = thread->off_cpu;
    thread->has_turn =
        origin->clock && machine_find_turn(origin->machine, origin->cpu, thread->thread->tid,
                                           slice->execution.last_dated, &turn);
    thread->off_cpu = turn.off_cpu;
    if (!had_turn || turn.off_cpu <= before)
        return (struct time_off){0};
    return (struct time_off){turn.off_cpu - before, MIN(turn.from, slice->time)};
}

static void deal_execution(struct sequencer *sequencer, const struct next_slice *next)
{
    const struct chunk *chunk = next->source->chunk;
    const struct flow_slice *slice = next->slice;
    struct stream_progress *stream = stream_of(sequencer, chunk);
    struct thread_progress *thread = meet_thread(sequencer, slice->view.thread);
    struct flow_slice gap = {.is_gap = true, .time = slice->time};
    if (losses_precede_execution(sequencer->state.losses, next->source, slice, next->order,
                                 &gap.gap.reason))
        post_gap(sequencer, chunk, slice->view, gap);
    forks_precede_execution(sequencer->state.forks, chunk, slice);
    post_samples(sequencer, thread, slice, chunk->origin.buffer.horizon);
    struct step step = {
        .type = STEP_EXECUTION,
        .cpu = chunk->origin.cpu,
        .begins_trace = !stream->is_flowing,
        .flow = next->source->flow,
        .slice = *slice,
        .time_off = find_time_off(chunk, slice, thread),
    };
    sequencer->state.output.post(sequencer->state.output.user_data, slice->view.thread, &step,
                                 next->source);

    thread->has_run = true;
    thread->knows_of_loss = false;
    thread->last_dated = stream->last_dated = slice->execution.last_dated;
    thread->last_buffer = chunk->origin.buffer.at;
    stream->current = slice->view;
    stream->is_flowing = true;
    stream->has_switched = stream->has_gap = false;
    stream->next_ip = slice->execution.next_ip;
    sequencer->state.dealt_through = MAX(sequencer->state.dealt_through, slice->position);
    pass_counts_note_dealt(sequencer->counts, slice->time, chunk->origin.buffer.at);
}

/* It goes by the trace alone: a gap's order can rest on watermarks, which differ among agents. */
static int64_t time_of_gap(const struct sequencer *sequencer, const struct next_slice *gap)
{
    const struct chunk *chunk = gap->source->chunk;
    const GArray *slices = gap->source->flow->slices;
    if (!chunk->origin.clock || gap->slice->time == NO_TIME)
        return gap->slice->time;
    uint64_t stamp = gap->slice->stamp ?: stream_of(sequencer, chunk)->last_stamp;
    for (guint i = gap->source->next_slice; stamp == 0 && i < slices->len; i++)
        stamp = g_array_index(slices, struct flow_slice, i).stamp;
    return stamp ? (int64_t)stamp : gap->slice->time;
}

static void deal(struct sequencer *sequencer, const struct next_slice *next)
{
    const struct chunk *chunk = next->source->chunk;
    waiting_end(&sequencer->waiting, next->slice->position);
    if (next->slice->is_gap) {
        struct flow_slice gap = *next->slice;
        gap.time = time_of_gap(sequencer, next);
        deal_gap(sequencer, chunk, &gap);
    } else {
        deal_execution(sequencer, next);
    }
    struct stream_progress *stream = stream_of(sequencer, chunk);
    stream->order = next->order;
    stream->last_stamp = next->slice->stamp ?: stream->last_stamp;
    next->source->next_slice++;
}

static bool find_earliest(struct sequencer *sequencer, struct next_slice *earliest)
{
    bool is_found = false;
    for (guint i = 0; i < stream_queues_count(sequencer->streams); i++) {
        struct next_slice head;
        if (find_candidate(sequencer, stream_queues_at(sequencer->streams, i), &head) &&
            (!is_found || order_precedes(head.order, earliest->order))) {
            *earliest = head;
            is_found = true;
        }
    }
    return is_found;
}

bool sequencer_advance(struct sequencer *sequencer, uint64_t limit)
{
    for (struct next_slice next = {0};; deal(sequencer, &next)) {
        bool is_found = find_earliest(sequencer, &next);
        if (sequencer->streams->dealt_bytes >= limit && sequencer_can_take_checkpoint(sequencer))
            return true;
        if (!is_found || must_wait(sequencer, &next))
            return false;
    }
}

void sequencer_resume(struct sequencer *sequencer, const struct checkpoint *checkpoint,
                      const GPtrArray *threads)
{
    resumption_start(&sequencer->resumption, &sequencer->state, checkpoint, threads);
    /* These gaps are dealt again with their overruns, and not by deal_gap(). */
    ARRAY_FOR_EACH(const struct stream_checkpoint, stream, checkpoint->streams) {
        const struct overrun *overrun = &stream->overrun;
        if (overrun->is_on && overrun->ending == OVERRUN_ENDS_IN_GAP &&
            !overrun->gap.is_next_threads)
            sequencer->counts->gaps[overrun->gap.reason] +=
                pass_counts_take_time(sequencer->counts, stream->progress.last_dated);
    }
}

bool sequencer_can_take_checkpoint(const struct sequencer *sequencer)
{
    return sequencer->resumption.pending == 0;
}

struct checkpoint *sequencer_take_checkpoint(struct sequencer *sequencer, GPtrArray *threads)
{
    return resumption_take_checkpoint(&sequencer->state, threads);
}

void sequencer_expect_checkpoints(struct sequencer *sequencer, int64_t least_overrun)
{
    sequencer->state.overruns.least_duration = least_overrun;
}

void sequencer_forget_overruns(struct sequencer *sequencer)
{
    overruns_forget(&sequencer->state.overruns, POSITION_NEVER, NULL);
}

void sequencer_deal_exits(struct sequencer *sequencer)
{
    struct progress *progress = &sequencer->state.progress;
    int64_t until = MIN(sequencer_complete_through(sequencer),
                        stream_queues_sideband_through(sequencer->streams));
    if (until <= sequencer->exits_dealt_through)
        return;
    g_autoptr(GPtrArray) exited = g_ptr_array_new();
    machine_list_exited(progress->machine, sequencer->exits_dealt_through, until, exited);
    sequencer->exits_dealt_through = until;
    for (guint i = exited->len; i-- > 0;) {
        if (progress_of_thread(progress, exited->pdata[i]).has_run)
            step_output_post(&sequencer->state.output, exited->pdata[i],
                             (struct step){.type = STEP_EXIT});
    }
}

int64_t sequencer_received_through(const struct sequencer *sequencer,
                                   const struct stream_queue *queue)
{
    const struct stream_queues *streams = sequencer->streams;
    int64_t through = MAX(queue->input.watermark, stream_queues_assumed_for(streams, queue));
    /* A CPU that is never drained must not hold up every answer. */
    if (sequencer->waiting.patience > 0 && streams->input.has_own_times)
        through = MAX(through, streams->input.latest_horizon - 1000 * sequencer->waiting.patience);
    return through;
}

static int64_t stream_complete_through(const struct sequencer *sequencer,
                                       const struct stream_queue *queue)
{
    const struct queued_chunk *head = stream_queue_head(queue);
    const struct stream_progress *own =
        progress_of_stream(&sequencer->state.progress, queue->stream);
    if (queue->has_ended || (!head && queue->has_all_chunks))
        return POSITION_NEVER;
    if (!sequencer->streams->input.has_own_times)
        return head ? head->chunk->origin.buffer.at - 1
                    : sequencer_received_through(sequencer, queue);
    if (!head)
        return MAX(sequencer_received_through(sequencer, queue), own->last_dated - 1);
    int64_t next = MAX(head->chunk->earliest, own->last_dated);
    if (head->state == CHUNK_DECODED && head->next_slice < head->flow->slices->len)
        next = MAX(
            next,
            (int64_t)g_array_index(head->flow->slices, struct flow_slice, head->next_slice).stamp);
    return next - 1;
}

int64_t sequencer_complete_through(const struct sequencer *sequencer)
{
    const struct stream_queues *streams = sequencer->streams;
    int64_t through =
        stream_queues_count(streams) > 0 || streams->input.is_closed ? POSITION_NEVER : -1;
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        int64_t own = stream_complete_through(sequencer, stream_queues_at(streams, i));
        through = MIN(through, own);
    }
    return through;
}

int64_t sequencer_dealt_through(const struct sequencer *sequencer)
{
    return sequencer->state.dealt_through;
}

int64_t sequencer_needed_from(const struct sequencer *sequencer, const struct stream_queue *queue)
{
    return losses_needed_from(sequencer->state.losses, queue->stream);
}

bool sequencer_is_following(const struct sequencer *sequencer, const struct thread *thread)
{
    for (guint i = 0; i < stream_queues_count(sequencer->streams); i++) {
        const struct stream_progress *stream = progress_of_stream(
            &sequencer->state.progress, stream_queues_at(sequencer->streams, i)->stream);
        if (stream->is_flowing && stream->current.thread == thread)
            return true;
    }
    return false;
}

void sequencer_forget_thread(struct sequencer *sequencer, const struct thread *thread)
{
    overruns_forget(&sequencer->state.overruns, -1, thread);
    forks_forget_thread(sequencer->state.forks, thread);
    losses_forget_thread(sequencer->state.losses, thread);
    progress_forget_thread(&sequencer->state.progress, thread);
}
