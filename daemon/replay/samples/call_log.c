#include "daemon/replay/samples/call_log.h"

#include "daemon/replay/stack/places.h"

struct open_call {
    const struct node *node;
    struct place place;        /* where it was entered */
    struct call_record record; /* until it ends, `taken_branches` is the thread's count at entry */
};

static struct open_call *open_at(const struct call_log *log, uint32_t index)
{
    return &g_array_index(log->open, struct open_call, index);
}

void call_log_clear(struct call_log *log)
{
    g_clear_pointer(&log->open, g_array_unref);
}

static bool is_at_timestamp(const struct thread_state *state)
{
    return state->clock.time_span.is_measured &&
           state->clock.instructions_before == state->instructions;
}

static struct open_call begin_call(const struct thread_state *state, const struct node *node)
{
    struct place place = {.dso = node->code->dso};
    uint64_t start = UINT64_MAX;
    if (node->function) {
        place = flow_place(node->code, image_symbol_at(place.dso->image, node->function->offset),
                           node->function->offset, node->mode);
        start = place.symbol ? start : places_link_address(place.dso->image, place.offset);
    }
    return (struct open_call){node,
                              place,
                              {
                                  .start = start,
                                  .depth = node->depth - 1,
                                  .entry_time = thread_state_time(state),
                                  .entry_measured = is_at_timestamp(state),
                                  .first_instruction = state->instructions,
                                  .taken_branches = state->taken_branches,
                                  .jumped = node->last_call != node,
                              }};
}

/*
 * Ends all but the outermost `kept` calls. If the thread has `returned`, the last function that was
 * called and those that it jumped to are marked as having returned. The others were left without a
 * return.
 */
static void end_calls(struct call_log *log, struct sampler *sampler, uint32_t kept, bool returned)
{
    const struct thread_state *state = sampler->state;
    uint32_t count = log->open->len;
    uint32_t returning = count > 0 ? open_at(log, count - 1)->node->last_call->depth - 1 : 0;
    for (uint32_t i = count; i-- > kept;) {
        struct call_record record = open_at(log, i)->record;
        record.exit_measured = is_at_timestamp(state);
        record.instructions = state->instructions - record.first_instruction;
        record.taken_branches = state->taken_branches - record.taken_branches;
        record.return_seen = returned && i >= returning;
        sampler_call(sampler, &open_at(log, i)->place, &record);
    }
    g_array_set_size(log->open, kept);
}

void call_log_move(struct call_log *log, struct sampler *sampler, const struct path *path,
                   const struct arrival *arrival)
{
    const struct node *node = path->node;
    const struct node *kept = node && path->is_entered ? node->parent : node;
    while (kept && kept->parent &&
           (kept->depth > log->open->len || open_at(log, kept->depth - 1)->node != kept))
        kept = kept->parent;
    uint32_t kept_count = kept ? kept->depth : 0;
    end_calls(log, sampler, kept_count, arrival->source && arrival->outcome == OUTCOME_RETURNED);
    if (!node || node->depth == kept_count)
        return;
    g_array_set_size(log->open, node->depth);
    for (const struct node *at = node; at != kept; at = at->parent)
        *open_at(log, at->depth - 1) = begin_call(sampler->state, at);
    if (path->is_entered) {
        struct call_record *record = &open_at(log, node->depth - 1)->record;
        open_at(log, node->depth - 1)->place = *arrival->target;
        record->call_seen = arrival->source && node->entry != ENTRY_UNSEEN &&
                            node->entry != ENTRY_FIRST && arrival->outcome != OUTCOME_RETURNED &&
                            arrival->outcome != OUTCOME_UNWOUND;
        record->site = record->call_seen ? arrival->source->ip : 0;
    }
    if (path->returned_from && path->returned_from->parent == node) {
        struct open_call returned_from = begin_call(sampler->state, path->returned_from);
        g_array_append_val(log->open, returned_from);
        end_calls(log, sampler, node->depth, true);
    }
}

void call_log_start(struct call_log *log, struct sampler *sampler, struct node *node)
{
    log->open = g_array_new(false, false, sizeof(struct open_call));
    call_log_move(log, sampler, &(struct path){.node = node}, &(struct arrival){0});
}
