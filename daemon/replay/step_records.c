#include "daemon/replay/step_records.h"

static const struct flow_code *code_of(const struct follow_state *follow, uint32_t node)
{
    return &tree_code_of(&follow->graph.tree, node)->linked.code;
}

static bool changes_calls(struct step_origin from, struct cell_step step)
{
    return step.to != from.node || step.details & CELL_ENTERS;
}

void step_records_log_call(struct follow_state *follow, struct step_origin from, flow_word word,
                           struct cell_step step)
{
    static const enum outcome outcomes[] = {OUTCOME_RETURNED, OUTCOME_JUMPED, OUTCOME_CALLED};
    if (!changes_calls(from, step))
        return;
    struct path path = {step.to, step.details & CELL_ENTERS, NO_CONTEXT};
    struct place source = flow_block_last(code_of(follow, from.node), flow_last_block(from.word));
    struct place target = flow_block_start(code_of(follow, step.to), flow_run(word)->blocks[0]);
    call_log_move(
        &follow->call_log, &follow->sampler, &path,
        &(struct arrival){outcomes[1 + cell_depth_change(step)], from.node, &source, &target});
}

/* A step that the call log has not been told of yet, and the thread's counts before it. */
struct untold_step {
    struct step_origin from;
    uint32_t index;
    uint64_t instructions;
    uint64_t taken_branches;
};

static void tell(struct follow_state *follow, struct word_window *window,
                 const struct untold_step *steps, size_t count)
{
    for (const struct untold_step *step = steps; step < steps + count; step++) {
        follow->state.instructions = step->instructions;
        follow->state.taken_branches = step->taken_branches;
        follow_time_catch_up(follow, &window->time, window->first + step->index);
        step_records_log_call(follow, step->from, window->words[step->index],
                              window->steps[step->index]);
    }
}

/*
 * A call that no filter takes now is only listed here, and is forgotten if it ends while it is. It
 * must be logged if it lasts, since the thread may have another name or CPU by its end.
 */
void step_records_log_calls(struct follow_state *follow, struct word_window *window,
                            struct taken_words taken)
{
    const struct node *nodes = follow->graph.tree.nodes;
    struct untold_step untold[DURATIONS_MAX_WORDS];
    size_t count = 0;
    struct untold_step now = {taken.from, taken.first, follow->state.instructions,
                              follow->state.taken_branches};
    for (; now.index < taken.end; now.index++) {
        flow_word word = window->words[now.index];
        if (flow_word_is_event(word))
            continue;
        struct cell_step step = window->steps[now.index];
        bool must_tell = false;
        if (step.details & CELL_ENTERS) {
            must_tell = nodes[step.to].parent != now.from.node ||
                        call_log_wants(&follow->call_log, &follow->sampler, step.to);
        } else if (step.to != now.from.node) {
            while (count > 0 && untold[count - 1].from.node != step.to)
                count--;
            must_tell = count == 0;
            count -= count > 0;
        }
        if (step.details & CELL_ENTERS || must_tell)
            untold[count++] = now;
        if (must_tell) {
            tell(follow, window, untold, count);
            count = 0;
        }
        now.from = (struct step_origin){word, step.to};
        now.instructions += flow_word_instructions(word);
        now.taken_branches += flow_word_taken_branches(word);
    }
    tell(follow, window, untold, count);
    follow->state.instructions = now.instructions;
    follow->state.taken_branches = now.taken_branches;
}

static void count_words(struct thread_state *state, const flow_word *words, uint32_t count)
{
    uint64_t instructions = 0;
    uint64_t branches = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        instructions += flow_word_instructions(words[i]);
        branches += flow_word_taken_branches(words[i]);
    }
    state->instructions += instructions;
    state->taken_branches += branches;
}

void step_records_log_lasting_calls(struct follow_state *follow, struct word_window *window,
                                    struct taken_words taken)
{
    const struct lasting_steps *lasting = &window->lasting;
    uint32_t counted = taken.first;
    for (uint32_t i = lasting->first; i < G_N_ELEMENTS(lasting->list); i++) {
        const struct lasting_step *step = &lasting->list[i];
        uint32_t index = taken.first + step->index;
        count_words(&follow->state, window->words + counted, index - counted);
        counted = index;
        follow_time_catch_up(follow, &window->time, window->first + index);
        step_records_log_call(follow, (struct step_origin){step->before, step->from},
                              window->words[index], step->step);
    }
    count_words(&follow->state, window->words + counted, taken.end - counted);
}

void step_records_note_branches(struct follow_state *follow, const struct word_window *window,
                                struct taken_words taken)
{
    struct sampler *sampler = &follow->sampler;
    /* The ring would lose the earlier ones. */
    uint32_t index = taken.end;
    for (size_t branches = 0; index > taken.first && branches <= sampler->most_last_branches;)
        branches += flow_word_taken_branches(window->words[--index]);
    bool is_pending = index == taken.first && flow_ends_taken(taken.from.word);
    uint64_t source = block_last_offset(flow_last_block(taken.from.word)) +
                      code_of(follow, taken.from.node)->bias;
    struct taken_branch *ring = sampler->last_branches;
    size_t mask = sampler->last_branch_mask;
    size_t count = sampler->last_branch_count;
    for (; index < taken.end; index++) {
        flow_word word = window->words[index];
        if (flow_word_is_event(word))
            continue;
        const struct run *run = flow_run(word);
        uint64_t start = run->offset + code_of(follow, window->steps[index].to)->bias;
        ring[count & mask] = (struct taken_branch){source, start};
        count += is_pending;
        const struct run_branch *end = run_branches(run) + run->branches;
        for (const struct run_branch *branch = run_branches(run); branch < end; branch++)
            ring[count++ & mask] = (struct taken_branch){start + branch->from, start + branch->to};
        source = start + run->last;
        is_pending = flow_ends_taken(word);
    }
    sampler->last_branch_count = count;
}
