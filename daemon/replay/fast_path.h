/* Replay's hot loop, which follows the links that follow.c has made. For follow.c. */
#pragma once

#include "daemon/replay/replayer.h"

/*
 * Takes words for as long as the graph has links for them, and no further than the next
 * instruction sample. The thread must be in code, and nobody may want call records or history.
 * Returns the first word that it has not taken.
 */
const flow_word *fast_path_follow(struct replayer *replayer, const struct flow *flow,
                                  const flow_word *at, const flow_word *end);

/* The move that the graph knows, or NULL. The word is as in a move's key. */
static inline struct move *fast_path_find_move(struct cell *from, flow_word word,
                                               const struct flow_code *code)
{
    struct move *move = from->move;
    if (G_LIKELY(move->key.word == word && move->code == code))
        return move;
    move = graph_find_move(from, word, code);
    return move && move->to ? from->move = move : NULL;
}

/* Does to the stack what the move does. Returns the new top, or NULL if it is not so simple. */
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
