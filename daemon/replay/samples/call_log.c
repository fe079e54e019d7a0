#include "daemon/replay/samples/call_log.h"

#include "daemon/replay/stack/places.h"

void call_log_clear(struct call_log *log)
{
    g_free(log->open);
    g_free(log->verdicts);
    *log = (struct call_log){0};
}

void call_log_list_contexts(struct call_log *log, GPtrArray *contexts)
{
    for (uint32_t i = 0; i < log->count; i++)
        g_ptr_array_add(contexts, &log->open[i].node);
}

static bool is_at_timestamp(const struct thread_state *state)
{
    return state->clock.time_span.is_measured &&
           state->clock.instructions_before == state->instructions;
}

/* For a call whose entry was not seen. */
static struct place start_of_function(const struct tree *tree, uint32_t node)
{
    const struct label_key *label = &tree_label_of(tree, node)->key;
    if (!label->function)
        return (struct place){.dso = label->dso};
    uint64_t offset = label->function->offset;
    return flow_place(&tree_code_of(tree, node)->linked.code,
                      image_symbol_at(label->dso->image, offset), offset, label->mode);
}

void call_log_judge(struct call_log *log, struct sampler *sampler, uint32_t node,
                    struct call_verdict *verdict)
{
    struct place start = start_of_function(log->tree, node);
    *verdict =
        (struct call_verdict){sampler->filter_changes, log->tree->nodes[node].function & INT32_MAX,
                              sampler_takes_calls_of(sampler, &start)};
}

static struct open_call *begin_call(struct call_log *log, const struct thread_state *state,
                                    uint32_t index, const struct place *place)
{
    const struct node *node = &log->tree->nodes[index];
    if (node->depth > log->capacity) {
        log->capacity = 2U * node->depth;
        log->open = g_renew(struct open_call, log->open, log->capacity);
    }
    struct open_call *call = &log->open[node->depth - 1];
    call->node = index;
    call->place = *place;
    call->record = (struct call_record){
        .start = UINT64_MAX,
        .depth = node->depth - 1U,
        .entry_time = thread_state_time(state),
        .entry_measured = is_at_timestamp(state),
        .first_instruction = state->instructions,
        .taken_branches = state->taken_branches,
        .off_cpu = state->off_cpu,
        .jumped = node->last_call != index,
    };
    return call;
}

static void begin_unseen_call(struct call_log *log, const struct thread_state *state, uint32_t node)
{
    struct place start = start_of_function(log->tree, node);
    begin_call(log, state, node, &start);
}

/* The instruction that made the call or, if that is not known, where its caller was entered. */
static struct place site_of(const struct call_log *log, const struct open_call *call)
{
    const struct place *caller = &call[-1].place;
    const struct function *function = tree_label_of(log->tree, call[-1].node)->key.function;
    uint64_t offset = tree_label_of(log->tree, call->node)->key.site;
    /* What led to a signal handler, or to a function in a loop of jumps, was not its caller. */
    if (offset == NO_OFFSET && call->record.site != 0)
        offset = caller->offset + (call->record.site - caller->ip);
    bool is_known = function && offset - function->offset < function->size;
    return is_known ? place_moved(*caller, (int64_t)(offset - caller->offset)) : *caller;
}

/* Functions that have jumped to each other have one frame, which the first of them was called with.
 */
static const struct open_call *first_of_frame(const struct call_log *log,
                                              const struct open_call *call)
{
    const struct node *nodes = log->tree->nodes;
    uint32_t depth = nodes[nodes[call->node].last_call].depth;
    return MIN(call, &log->open[MAX(depth, 1) - 1]);
}

/* The stack may have moved on by now, so the chain is made of the open calls. */
static void sample_with_chain(const struct call_log *log, struct sampler *sampler, uint32_t depth)
{
    const struct node *nodes = log->tree->nodes;
    const struct open_call *call = &log->open[depth];
    g_autofree struct place *places = g_new(struct place, MIN(depth + 1, ITRACE_MAX_CALLCHAIN));
    struct callchain chain = {places, 1, nodes[log->open[0].node].entry == ENTRY_FIRST};
    places[0] = call->place;
    for (const struct open_call *inner = first_of_frame(log, call); inner > log->open;
         inner = first_of_frame(log, inner - 1)) {
        bool has_room = chain.count < ITRACE_MAX_CALLCHAIN;
        chain.rooted &= has_room && nodes[inner->node].entry == ENTRY_CALL;
        if (has_room && nodes[inner[-1].node].entry != ENTRY_MERGED)
            places[chain.count++] = site_of(log, inner);
    }
    sampler_call(sampler, call->node, &call->place, &call->record, &chain);
}

/*
 * Ends all but the outermost `kept` calls. If the thread has `returned`, the last function that was
 * called and those that it jumped to are marked as having returned. The others were left without a
 * return.
 */
static void end_calls(struct call_log *log, struct sampler *sampler, uint32_t kept, bool returned)
{
    const struct thread_state *state = sampler->state;
    const struct node *nodes = log->tree->nodes;
    uint32_t count = log->count;
    log->count = kept;
    if (count == kept || !sampler->takes_calls_now)
        return;
    int64_t now = thread_state_time(state);
    uint32_t returning = nodes[nodes[log->open[count - 1].node].last_call].depth - 1U;
    for (uint32_t i = count; i-- > kept;) {
        struct open_call *call = &log->open[i];
        struct call_record *record = &call->record;
        if (now - record->entry_time < sampler->shortest_call)
            continue;
        const struct function *function =
            call->place.symbol ? NULL : tree_label_of(log->tree, call->node)->key.function;
        if (function)
            record->start = places_link_address(call->place.dso->image, function->offset);
        record->exit_measured = is_at_timestamp(state);
        record->instructions = state->instructions - record->first_instruction;
        record->taken_branches = state->taken_branches - record->taken_branches;
        record->off_cpu = state->off_cpu - record->off_cpu;
        record->return_seen = returned && i >= returning;
        if (G_UNLIKELY(sampler->wants_call_chains) &&
            sampler_wants_call_chain(sampler, now - record->entry_time))
            sample_with_chain(log, sampler, i);
        else
            sampler_call(sampler, call->node, &call->place, record, NULL);
    }
}

static void enter(struct call_log *log, const struct thread_state *state, uint32_t node,
                  const struct arrival *arrival)
{
    struct call_record *record = &begin_call(log, state, node, arrival->target)->record;
    enum entry_kind entry = log->tree->nodes[node].entry;
    record->call_seen = arrival->source && entry != ENTRY_UNSEEN && entry != ENTRY_FIRST &&
                        arrival->outcome != OUTCOME_RETURNED && arrival->outcome != OUTCOME_UNWOUND;
    record->site = record->call_seen ? arrival->source->ip : 0;
}

void call_log_move(struct call_log *log, struct sampler *sampler, const struct path *path,
                   const struct arrival *arrival)
{
    const struct node *nodes = log->tree->nodes;
    uint32_t continued = path->is_entered ? nodes[path->node].parent : path->node;
    uint32_t kept = continued;
    while (kept > ROOT_NODE &&
           (nodes[kept].depth > log->count || log->open[nodes[kept].depth - 1].node != kept))
        kept = nodes[kept].parent;
    end_calls(log, sampler, nodes[kept].depth,
              arrival->source && arrival->outcome == OUTCOME_RETURNED);
    if (path->node == kept)
        return;
    if (path->is_entered)
        enter(log, sampler->state, path->node, arrival);
    for (uint32_t node = continued; node != kept; node = nodes[node].parent)
        begin_unseen_call(log, sampler->state, node);
    log->count = nodes[path->node].depth;
    if (nodes[path->returned_from].parent == path->node) {
        begin_unseen_call(log, sampler->state, path->returned_from);
        log->count++;
        end_calls(log, sampler, nodes[path->node].depth, true);
    }
}

void call_log_start(struct call_log *log, struct sampler *sampler, const struct tree *tree,
                    uint32_t node)
{
    log->tree = tree;

    call_log_move(log, sampler, &(struct path){.node = node}, &(struct arrival){0});
}

void call_log_restore(struct call_log *log, const struct tree *tree, const struct open_call *calls,
                      uint32_t count)
{
    *log = (struct call_log){tree, g_memdup2(calls, count * sizeof *calls), count, count, NULL};
}
