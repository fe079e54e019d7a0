/* What a stack is made of. stack.h explains the design. */
#pragma once

#include "daemon/arch/arch.h"
#include "daemon/base/budget.h"
#include "daemon/flow/flow.h"
#include "daemon/flow/unwound.h"

/*
 * A calling context is a number. The stack keeps these for graph/paths.c, and never looks at one.
 */
#define NO_CONTEXT 0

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
     * The kinds below have no place, and the bottom frame is always one of them. A hole can also be
     * further up.
     */
    FRAME_HOLE,   /* any number of frames that were not seen */
    FRAME_ROOT,   /* the thread, or a goroutine, began here */
    FRAME_BASE,   /* a stack that the program made, such as a fiber's, began here */
    FRAME_CHOICE, /* one of several parked stacks lies below: see parked.h */
};

struct stack_frame {
    struct place resume; /* the return address */
    /*
     * The return addresses of the calls that the function above this frame has finished, as a Bloom
     * filter. A longjmp can only lead to one of those.
     */
    uint64_t returned;
    /* The calling context of the function that `resume` is in, once that is worked out. */
    uint32_t context;
    uint8_t kind;
    uint8_t call_size;    /* of the instruction before `resume`, if that one made the frame */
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
    uint64_t caller;     /* the return address of those calls */
    uint32_t frames;     /* how many calls there have been */
    bool follows_search; /* another function made such calls just before */
};

struct stack {
    struct stack_frame *frames; /* the first is the bottom one */
    struct stack_frame *top;
    struct stack_frame *last; /* the last that there is room for */
    uint32_t context;         /* of the running function, once that is worked out */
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
    GHashTable *merged_away; /* from each function that parked stacks have lost, to its dso */
    bool knows_all_stacks;   /* the thread has no stack but this and the parked ones */
};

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

/* What became of the running function. */
enum outcome {
    OUTCOME_JUMPED,   /* no frame changed */
    OUTCOME_CALLED,   /* another function has begun on top of it */
    OUTCOME_RETURNED, /* it has returned to its caller */
    OUTCOME_DIVERTED, /* it returned, but not to its caller: a thunk, or a hook */
    OUTCOME_UNWOUND,  /* it was left without a return */
};

/* A return address, as few bits of it as tell it from the others in its function. */
static inline uint32_t stack_tag_of(uint64_t address, unsigned ignored_address_bits)
{
    uint32_t low = (uint32_t)address;
    uint32_t bits = low >> ignored_address_bits | low << (-ignored_address_bits & 31);
    return bits ^ bits >> 6;
}

static inline uint32_t stack_return_tag(uint64_t address, enum instruction_set mode)
{
    return stack_tag_of(address, arch_of(mode)->ignored_address_bits);
}

/* The bit that stands for a return address in a frame's `returned`. */
static inline uint64_t stack_bit_of_tag(uint32_t tag)
{
    return UINT64_C(1) << tag % 64;
}

static inline uint64_t stack_return_bit(const struct place *return_address)
{
    return stack_bit_of_tag(stack_return_tag(return_address->ip, return_address->mode));
}
