/*
 * Replay's hot loop. It only follows the links that follow.c has made, and stops at anything else.
 */
#pragma once

#include "daemon/replay/follow_state.h"

/*
 * Takes words for as long as the graph has links for them, and no further than the next instruction
 * sample. The phase must be PHASE_IN_CODE, with no call log, no observer and no stack sample near.
 * Returns the first word that it has not taken.
 */
const flow_word *fast_path_follow(struct follow_state *follow, const struct flow *flow,
                                  const flow_word *at, const flow_word *end);

/*
 * The move from the cell, if it is a link that can be followed; else NULL. The word is as in a
 * move's key.
 */
static inline struct move *fast_path_find_move(struct cell *from, flow_word word,
                                               const struct flow_code *code)
{
    struct move *move = from->move;
    if (G_LIKELY(move->key.word == word && move->code == code))
        return move;
    move = graph_find_move(from, word, code);
    return move && move->to ? from->move = move : NULL;
}

/*
 * Applies the move's call or return to the stack. Returns the new top, or NULL if the stack is full
 * or the return does not match it.
 */
static inline struct stack_frame *fast_path_apply_move(const struct move *move,
                                                       const struct cell *from,
                                                       struct stack_frame *top,
                                                       const struct stack_frame *last)
{
    if (move->effect == EFFECT_RETURN)
        return stack_try_return(top, flow_block(move->key.word)->offset + move->code->bias,
                                cell_node(move->to));
    if (move->effect != EFFECT_CALL)
        return top;
    return top == last ? NULL
                       : stack_push_call(top, cell_code(from), cell_block(from), cell_node(from));
}
