/*
 * One thread's call stack, rebuilt from its branches. Trace holds no stack, so a call pushes a
 * frame and a return pops one, and the files of this folder deal with all that does not pair up:
 * jumps, exceptions, signals, switches of stacks, hooked returns, Go's runtime and gaps.
 *
 * One rule is above the others: where the flow does not tell, the stack is short, never wrong. A
 * "hole" is a frame that stands for any number of frames that were not seen, and a callchain ends
 * at it. The rules go by the flow and by the bounds of functions. Only those for Go know functions
 * by name.
 *
 * Other folders use this header and places.h; the rest are private. The stack's replayer owns it,
 * and one thread at a time may use it.
 */
#pragma once

#include "daemon/arch/arch.h"
#include "daemon/base/budget.h"
#include "daemon/flow/flow.h"
#include "daemon/flow/unwound.h"

/* A calling context. The stack keeps these for graph/paths.c, and never looks inside. */
struct node;

enum frame_kind {
    FRAME_CALL,
    /* A call into the middle of the caller itself. It may be a far jump, so it is not shown. */
    FRAME_LOCAL_CALL,
    FRAME_EXCEPTION,
    /*
     * An exception that was taken while trace was off. The frames below it are shown only once it
     * has returned to them.
     */
    FRAME_UNSEEN_EXCEPTION,
    FRAME_SIGNAL,
    FRAME_SIGNAL_RETURNING, /* a signal whose handler has returned to the trampoline */
    /*
     * The bottom frame is always one of the following, which have no place. A hole can also be
     * further up.
     */
    FRAME_HOLE,   /* any number of frames that were not seen */
    FRAME_ROOT,   /* the thread, or a goroutine, began here */
    FRAME_BASE,   /* a stack that the program made, such as a fiber's, began here */
    FRAME_CHOICE, /* one of several parked stacks lies below: see parked.h */
};

struct stack_frame {
    struct place resume; /* the return address */
    /* The calling context of the function that `resume` is in; NULL until it is worked out. */
    struct node *context;
    /*
     * The return addresses of the calls that the function above this frame has finished, as a Bloom
     * filter. A longjmp can only lead to one of those.
     */
    uint64_t returned;
    uint8_t kind;
    uint8_t call_size;    /* of the instruction before `resume`, if that made the frame */
    bool is_async;        /* of an exception: an interrupt, which no instruction caused */
    bool was_just_forked; /* of a signal: `just_forked`, saved until the signal ends */
    bool is_hooked;       /* of a call: it has returned, but to a trampoline */
    int16_t panic_steps;  /* of a call that began a Go panic: see goroutines.c */
};

/* Whether the frame says where some function is to go on. */
static inline bool frame_has_place(const struct stack_frame *frame)
{
    return frame->kind < FRAME_HOLE;
}

/* The instruction that made the frame, or that it interrupted. */
static inline struct place frame_site(const struct stack_frame *frame)
{
    struct place site = place_moved(frame->resume, -frame->call_size);
    site.is_return_address = false;
    return site;
}

/* The calls of a personality routine that an unwinder has made: see personalities.h. */
struct unwinding {
    uint64_t caller;     /* the return address of the function that makes them */
    uint32_t frames;     /* how many it has made */
    bool follows_search; /* another function made such calls just before */
};

struct stack {
    struct stack_frame *frames; /* the first is the bottom one */
    struct stack_frame *top;
    struct stack_frame *last; /* the last that there is room for */
    struct node *context;     /* of the running function; NULL until it is worked out */
    uint64_t overflows;       /* how often the outer frames were dropped for a limit */

    struct budget *budget;
    uint32_t max_depth;
    bool is_one_thread; /* false if the trace does not tell threads apart */
    bool is_new_thread; /* a new thread that has yet to reach user mode */
    bool just_forked;   /* a new process that has yet to call or return */
    bool just_execed;   /* the sideband shows an exec, and the new program has yet to start */
    bool has_run_user_code;
    bool has_hooks; /* some return has gone to a trampoline */
    struct unwinding unwinding;

    /* These belong to parked.c. */
    GPtrArray *parked;
    GArray *alternatives;    /* what may lie below a FRAME_CHOICE */
    GHashTable *merged_away; /* the functions of the frames that parked stacks have dropped */
    bool knows_all_stacks;   /* the thread has no stack but this and the parked ones */
};

/*
 * The frames, parked ones too, are charged to the budget as profile bytes. While those are spent,
 * the stack stays shallow and parks nothing. At `max_depth` its outer half is dropped.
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

/*
 * What a branch does to any stack, as far as the code alone says. Replay caches this for each
 * branch, and asks the stack again only for EFFECT_DEPENDS.
 */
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
    OUTCOME_CALLED,   /* another function has begun on top of it */
    OUTCOME_RETURNED, /* it has returned to its caller */
    OUTCOME_DIVERTED, /* it returned, but not to its caller: a thunk, or a hook */
    OUTCOME_UNWOUND,  /* it was left without a return */
};

/* Takes a branch. `effect` is what stack_classify() says of it. */
enum outcome stack_branch(struct stack *stack, const struct transfer *transfer, enum effect effect);

/* The bit that stands for a return address in a frame's `returned`. */
static inline uint64_t stack_return_bit(const struct place *return_address)
{
    uint64_t bits = return_address->ip >> arch_of(return_address->mode)->ignored_address_bits;
    return UINT64_C(1) << ((bits ^ bits >> 6) & 63);
}

/* The quick way to take an EFFECT_CALL. `top` must not be the stack's last. Returns the new top. */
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

/*
 * The quick way to take an EFFECT_RETURN. Returns the new top, or NULL if this is no plain return
 * to `context`, and stack_branch() must decide.
 */
static inline struct stack_frame *stack_try_return(struct stack_frame *top, uint64_t target,
                                                   const struct node *context)
{
    if (top->resume.ip != target || top->context != context || top->kind != FRAME_CALL)
        return NULL;
    top[-1].returned |= stack_return_bit(&top->resume);
    return top - 1;
}

/* Adds a frame for a system call, an interrupt or a fault. The handler's frames go above it. */
void stack_take_exception(struct stack *stack, const struct flow_exception *exception);

/* How a thread left the trace, for a pause or for another thread's turn. */
struct departure {
    enum {
        LEFT_IN_CODE,   /* between two instructions */
        LEFT_BY_BRANCH, /* `branch` says which, but not where to */
        LEFT_BY_EXCEPTION,
        LEFT_INTO_MISSING_CODE,
    } how;
    struct transfer branch;
    struct place next; /* where it would have gone on; its ip is 0 if the code does not say */
    bool moves_within_function; /* what runs unseen has no call or return */
    bool was_switched_out;
};

/* The thread is seen again at the target, and none of its trace has been lost meanwhile. */
enum outcome stack_resume(struct stack *stack, const struct departure *departure,
                          const struct place *target);

/* The code at the place is missing. If `hides_more`, other code may run unseen after it. */
void stack_enter_missing_code(struct stack *stack, const struct place *place, bool hides_more);

/* Trace was lost, so anything may have happened. Forgets every frame, parked ones too. */
void stack_lose(struct stack *stack);

/*
 * The frames that a child forked now would start with, for the caller to free; or NULL if the
 * thread is not known to be in a system call. `pending` is an exception that the stack has yet to
 * take, or NULL.
 */
GArray *stack_copy_for_child(const struct stack *stack, const struct flow_exception *pending);
void stack_inherit(struct stack *stack, const GArray *frames);

/*
 * Adds the outer callers that were not traced, from a sample of the real stack. The thread must be
 * at the sample's instruction, in user mode, at about its time. Nothing is added unless the sample
 * agrees with the traced frames. Returns whether the stack has changed; its contexts must then be
 * worked out again.
 */
bool stack_complete_from_sample(struct stack *stack, const struct unwound *sample);

/*
 * Copies out up to `limit` return addresses, innermost first, and returns how many. `rooted` says
 * whether they are all there, back to where the thread began.
 */
uint32_t stack_unwind(const struct stack *stack, struct place *chain, uint32_t limit, bool *rooted);
