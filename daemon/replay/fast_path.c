#include "daemon/replay/fast_path.h"

/* What the sinks want of the branches. The loop is compiled once for each. */
enum branch_use {
    NO_BRANCHES,
    LAST_BRANCHES,
    EACH_BRANCH,
};

/* To spare a test, a branch is written whether or not it was taken, and is kept only if it was. */
static inline void note_branch(const struct sampler *sampler, size_t *count, uint64_t from,
                               uint64_t to, unsigned taken)
{
    sampler->last_branches[*count & sampler->last_branch_mask] = (struct taken_branch){from, to};
    *count += taken;
}

static inline __attribute__((always_inline)) const flow_word *
follow_links(struct follow_state *follow, const struct flow *flow, const flow_word *at,
             const flow_word *end, enum branch_use branch_use)
{
    struct stack *stack = &follow->state.stack;
    struct sampler *sampler = &follow->sampler;
    struct stack_frame *top = stack->top;
    struct cell *cell = follow->cell;
    const struct flow_code *code = follow->code;
    flow_word taken = follow->taken;
    uint64_t instructions = follow->state.instructions;
    uint64_t next_sample = sampler->next_sample;
    size_t branch_count = sampler->last_branch_count;
    while (at < end && instructions < next_sample) {
        flow_word word = *at;
        uint64_t source =
            branch_use == LAST_BRANCHES ? block_last_offset(cell_block(cell)) + code->bias : 0;
        struct stack_frame *old_top = top;
        struct cell *next = cell->next[taken];
        /*
         * If the word is not the cell's direct link (ignoring its FLOW_TAKEN bit), look for a move.
         */
        if (G_UNLIKELY((next->key.word ^ word) > FLOW_TAKEN)) {
            const struct flow_code *next_code = code;
            const flow_word *block_at = at;
            if (word & FLOW_EVENT) {
                const struct flow_event *event = flow_event_of(flow, word);
                if (event->type != FLOW_CODE)
                    break;
                next_code = graph_intern_code(&follow->graph, &event->code);
                word = *++block_at;
            }
            struct move *move =
                fast_path_find_move(cell, (word & ~(flow_word)FLOW_TAKEN) | taken, next_code);
            struct stack_frame *new_top =
                move ? fast_path_apply_move(move, cell, top, stack->last) : NULL;
            if (!new_top)
                break;
            top = new_top;
            at = block_at;
            code = next_code;
            move->count++;
            next = move->to;
        }
        if (branch_use == EACH_BRANCH && taken) {
            /* A branch's record has the callchain from before the branch. */
            stack->top = old_top;
            follow->state.instructions = instructions;
            sampler_block_branch(sampler, cell_code(cell), cell_block(cell), code,
                                 flow_block(word));
            end = sampler->must_pause ? at : end;
        }
        if (branch_use == LAST_BRANCHES)
            note_branch(sampler, &branch_count, source, flow_block(word)->offset + code->bias,
                        (unsigned)taken);
        at++;
        cell = next;
        taken = word & FLOW_TAKEN;
        cell->counts[taken]++;
        instructions += flow_word_instructions(word);
    }
    stack->top = top;
    stack->context = follow->node = cell_node(cell);
    follow->cell = cell;
    follow->taken = (unsigned)taken;
    follow->code = code;
    follow->state.instructions = instructions;
    if (branch_use == LAST_BRANCHES)
        sampler->last_branch_count = branch_count;
    if (instructions >= next_sample)
        sampler_block(sampler, code, cell_block(cell));
    return at;
}

const flow_word *fast_path_follow(struct follow_state *follow, const struct flow *flow,
                                  const flow_word *at, const flow_word *end)
{
    if (follow->sampler.wants_each_branch)
        return follow_links(follow, flow, at, end, EACH_BRANCH);
    if (follow->sampler.last_branches)
        return follow_links(follow, flow, at, end, LAST_BRANCHES);
    return follow_links(follow, flow, at, end, NO_BRANCHES);
}
