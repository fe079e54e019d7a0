#include "daemon/pass/sequencer/overruns.h"

static void forget(struct overruns *overruns, struct open_overrun *open)
{
    overruns->count -= open->overrun.is_on;
    g_clear_pointer(&open->saved, saved_replay_release);
    *open = (struct open_overrun){0};
}

void overruns_clear(struct overruns *overruns)
{
    overruns_forget(overruns, POSITION_NEVER, NULL);
    g_clear_pointer(&overruns->by_stream, g_array_unref);
}

void overruns_forget(struct overruns *overruns, int64_t position, const struct thread *thread)
{
    ARRAY_FOR_EACH(struct open_overrun, open, overruns->by_stream) {
        if (open->until <= position || open->thread == thread)
            forget(overruns, open);
    }
}

const struct open_overrun *overruns_of_stream(const struct overruns *overruns, guint index)
{
    const struct open_overrun *open =
        index < array_length(overruns->by_stream)
            ? &g_array_index(overruns->by_stream, struct open_overrun, index)
            : NULL;
    return open && open->overrun.is_on ? open : NULL;
}

const struct open_overrun *overruns_of_thread(const struct overruns *overruns,
                                              const struct thread *thread)
{
    if (overruns->count == 0)
        return NULL;
    ARRAY_FOR_EACH(const struct open_overrun, open, overruns->by_stream) {
        if (open->thread == thread)
            return open;
    }
    return NULL;
}

static void begin(struct overruns *overruns, const struct thread *thread, const struct step *step,
                  const struct queued_chunk *source)
{
    const struct chunk *chunk = source->chunk;
    if (!overruns->by_stream)
        overruns->by_stream = g_array_new(false, true, sizeof(struct open_overrun));
    if (chunk->stream->index >= overruns->by_stream->len)
        g_array_set_size(overruns->by_stream, chunk->stream->index + 1);
    struct open_overrun *open =
        &g_array_index(overruns->by_stream, struct open_overrun, chunk->stream->index);
    forget(overruns, open);
    *open = (struct open_overrun){
        .overrun = {true, slice_mark_of(source, source->next_slice), step->begins_trace,
                    .time_off = step->time_off},
        .thread = thread,
        .saved = saved_replay_new(),
        .first_chunk = chunk->first_number,

        .until = step->slice.execution.last_dated,
    };
    overruns->count++;
    step_output_post(&overruns->output, thread,
                     (struct step){STEP_SAVE, .saved = g_atomic_rc_box_acquire(open->saved)});
}

/* Only the step that ends the execution can be kept with it. */
static void follow(struct overruns *overruns, struct open_overrun *open, const struct step *step)
{
    struct overrun *overrun = &open->overrun;
    bool is_gap = step->type == STEP_GAP;
    if (overrun->ending != OVERRUN_GOES_ON || (!is_gap && step->type != STEP_SWITCH_OUT)) {
        forget(overruns, open);
        return;
    }
    overrun->ending = is_gap ? OVERRUN_ENDS_IN_GAP : OVERRUN_SWITCHES_OUT;
    overrun->cpu = step->cpu;
    overrun->comm = step->slice.view.comm;
    overrun->time = step->slice.time;
    overrun->gap =
        is_gap ? step->slice.gap : (struct flow_gap){.place = step->slice.execution.start};
}

void overruns_post(struct overruns *overruns, const struct thread *thread, const struct step *step,
                   struct queued_chunk *source)
{
    const struct open_overrun *open = overruns_of_thread(overruns, thread);
    if (open)
        follow(overruns, (struct open_overrun *)open, step);
    const struct flow_slice *slice = &step->slice;
    if (step->type == STEP_EXECUTION && overruns->least_duration > 0 &&
        slice->execution.is_measured &&
        slice->execution.last_dated - slice->time >= overruns->least_duration)
        begin(overruns, thread, step, source);
    overruns->output.post(overruns->output.user_data, thread, step, source);
}

void overrun_deal(const struct overrun *overrun, struct queued_chunk *source,
                  const struct step_output *output)
{
    struct step step = {
        .type = STEP_EXECUTION,
        .cpu = source->chunk->origin.cpu,
        .begins_trace = overrun->begins_trace,
        .flow = source->flow,
        .slice = g_array_index(source->flow->slices, struct flow_slice, source->next_slice),
        .time_off = overrun->time_off,
    };
    const struct thread *thread = step.slice.view.thread;
    output->post(output->user_data, thread, &step, source);
    if (overrun->ending == OVERRUN_GOES_ON)
        return;

    bool is_gap = overrun->ending == OVERRUN_ENDS_IN_GAP;
    struct flow_slice slice = {is_gap, {thread, .comm = overrun->comm}, .time = overrun->time};
    if (is_gap)
        slice.gap = overrun->gap;
    else
        slice.execution.start = overrun->gap.place;
    step_output_post(
        output, thread,
        (struct step){is_gap ? STEP_GAP : STEP_SWITCH_OUT, overrun->cpu, .slice = slice});
}
