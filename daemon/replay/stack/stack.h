/*
 * One thread's call stack, as the flow shows it. docs/stacks.md gives the rules. Where the flow
 * does not tell, the stack is short, never wrong. One worker at a time may use it.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/flow/flow.h"

struct node;

enum frame_kind {
    FRAME_CALL,
    FRAME_LOCAL_CALL, /* into the middle of the caller itself: perhaps only a far jump */
    FRAME_EXCEPTION,
    FRAME_UNSEEN_EXCEPTION, /* taken in a pause: what is below holds only if it returns there */
    FRAME_SIGNAL,
    FRAME_SIGNAL_RETURNING, /* its handler has returned to the trampoline */
    /* A stack starts with one of the rest. A hole can also be further up. */
    FRAME_HOLE,   /* any number of frames that were not seen */
    FRAME_ROOT,   /* the thread, or a goroutine, began here */
    FRAME_BASE,   /* a stack that the program made began here */
    FRAME_CHOICE, /* what is below is one of the stack's alternatives */
};

struct stack_frame {
    struct place resume; /* the return address */
    /* The call graph's node for the function that `resume` is in; NULL until it is worked out. */
    struct node *context;
    /* A Bloom filter of where calls have returned to in the function above this frame. */
    uint64_t returned;
    uint8_t kind;
    uint8_t call_size; /* of the instruction before `resume`, if that made the frame */
    bool is_async;
    bool was_just_forked; /* of a signal: the stack's `just_forked`, until it ends */
    bool is_hooked;       /* of a call: it has returned, but to a trampoline */
    int16_t panic_steps;  /* of a call that began a Go panic: see goroutines.c */
};

/* See personalities.h. */
struct unwinding {
    uint64_t caller; /* the return address of the function that calls the personality routine */
    uint32_t frames;
    bool follows_search;
};

struct stack {
    struct stack_frame *frames;
    struct stack_frame *top;
    struct stack_frame *last; /* that there is room for */
    struct node *context;     /* of the running function; NULL until it is worked out */
    uint64_t overflows;       /* how often the outer frames were dropped for a limit */

    struct budget *budget;
    uint32_t max_depth;
    bool is_one_thread; /* false if the trace does not tell threads apart */
    bool is_new_thread; /* a new thread that has yet to reach user mode */
    bool just_forked;   /* a new process that has yet to call or return */
    bool just_execed;
    bool has_run_user_code;
    bool has_hooks; /* some return has gone to a trampoline */
    struct unwinding unwinding;

    /* These are contexts.c's. */
    GPtrArray *parked;
    GArray *alternatives;
    GHashTable *merged_away; /* the functions of the frames that parked stacks have dropped */
    bool knows_all_stacks;
};

/*
 * Its frames, and those that it parks, count as profile bytes. While those are spent it stays
 * shallow, and parks nothing.
 */
void stack_init(struct stack *stack, struct budget *budget, uint32_t max_depth);
void stack_clear(struct stack *stack);

static inline uint32_t stack_depth(const struct stack *stack)
{
    return (uint32_t)(stack->top - stack->frames);
}

/* A taken branch. `to` may be in code that is missing. */
struct transfer {
    const struct block *block;
    struct place from;
    struct place to;
};

/* What a branch does to any stack, as far as the code alone says. */
enum effect {
    EFFECT_NONE,
    EFFECT_CALL,   /* see stack_push_call() */
    EFFECT_RETURN, /* see stack_try_return() */
    EFFECT_DEPENDS,
};

enum effect stack_classify(const struct transfer *transfer);

/* What became of the running function. */
enum outcome {
    OUTCOME_JUMPED,   /* no frame changed */
    OUTCOME_CALLED,   /* another has begun on top of it */
    OUTCOME_RETURNED, /* to its caller */
    OUTCOME_DIVERTED, /* it returned, but not to its caller: a thunk, or a hook */
    OUTCOME_UNWOUND,  /* it was left without a return */
};

/* `effect` is what stack_classify() says of it. */
enum outcome stack_branch(struct stack *stack, const struct transfer *transfer, enum effect effect);

static inline uint64_t stack_return_bit(uint64_t address)
{
    return UINT64_C(1) << ((address >> 2 ^ address >> 8) & 63);
}

/* The quick way for EFFECT_CALL. `top` must not be the stack's last. Returns the new top. */
static inline struct stack_frame *stack_push_call(struct stack_frame *top,
                                                  const struct flow_code *code,
                                                  const struct block *block, struct node *context)
{
    uint64_t offset = block->offset + block->size;
    top[1] = (struct stack_frame){
        .resume = {offset + code->bias, code->dso, block->symbol, offset, block->mode,
                   code->privileged, .is_return_address = true},
        .context = context,
        .call_size = block->last_size,
    };
    return top + 1;
}

/* The quick way for EFFECT_RETURN: returns the new top, or NULL if it takes stack_branch(). */
static inline struct stack_frame *stack_try_return(struct stack_frame *top, uint64_t target,
                                                   const struct node *context)
{
    if (top->resume.ip != target || top->context != context || top->kind != FRAME_CALL)
        return NULL;
    top[-1].returned |= stack_return_bit(target);
    return top - 1;
}

void stack_take_exception(struct stack *stack, const struct flow_exception *exception);

/* How a thread left the trace. */
struct departure {
    enum {
        LEFT_IN_CODE,
        LEFT_BY_BRANCH, /* `branch` says which, but not where to */
        LEFT_BY_EXCEPTION,
        LEFT_INTO_MISSING_CODE,
    } how;
    struct transfer branch;
    struct place next; /* where it would have gone on; its ip is 0 if the code does not say */
    bool moves_within_function;
    bool was_switched_out;
};

/* The thread is seen again, and no trace of it has been lost. */
enum outcome stack_resume(struct stack *stack, const struct departure *departure,
                          const struct place *target);

/* The code at the place is missing. If `hides_more`, other code may run unseen after it. */
void stack_enter_missing_code(struct stack *stack, const struct place *place, bool hides_more);

/* Anything may have happened. */
void stack_lose(struct stack *stack);

/*
 * What a child forked now would start with: an array of frames, or NULL if that is not known.
 * `pending` is an exception that the stack has yet to take, or NULL.
 */
GArray *stack_copy_for_child(const struct stack *stack, const struct flow_exception *pending);
void stack_inherit(struct stack *stack, const GArray *frames);

/* Copies out up to `limit` return addresses, innermost first. */
uint32_t stack_unwind(const struct stack *stack, struct place *chain, uint32_t limit, bool *rooted);
