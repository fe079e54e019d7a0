/*
 * Flow is what decoders write and replay reads. It is the same for every trace protocol and
 * decoder.
 *
 * A flow is the decoded form of one chunk of a stream. It is a list of slices, each an execution or
 * a gap. An execution is what one thread executed without a break. It has a word for each run of
 * blocks (see image/run.h), and among those are events: an exception, or a change to the code of
 * another file. Its times are in a list of their own, so that they cut no run short. A gap is a
 * place where it is not known what ran, and says why.
 *
 * One worker writes a flow; after that it never changes, and any thread may read it. It borrows
 * from its machine and must not outlive it.
 */
#pragma once

#include "daemon/flow/gap.h"
#include "daemon/machine/machine.h"

#define NO_TIME (-1)

/* An address, and what is known of the code there. */
struct place {
    uint64_t ip;
    const struct dso *dso;       /* or NULL */
    const struct symbol *symbol; /* or NULL */
    uint64_t offset;             /* in the dso's file */
    uint8_t mode;                /* as in struct block */
    bool privileged;
    bool after_syscall;
    bool after_call;
    bool is_return_address;
};

/* The place's offset from the start of its symbol, which must not be NULL. */
static inline uint64_t place_symoff(const struct place *place)
{
    return place->offset - place->symbol->offset;
}

/* The result keeps the symbol, as a call that ends its function still returns to that function. */
static inline struct place place_moved(struct place place, int64_t distance)
{
    place.ip += (uint64_t)distance;
    place.offset += (uint64_t)distance;
    return place;
}

/* NULL if its code is not known. */
static inline struct image *place_image(const struct place *place)
{
    return place->dso ? place->dso->image : NULL;
}

/* Whether it is in a kernel's trampoline, even if the code is missing: see struct trampoline. */
static inline bool place_is_in_trampoline(const struct place *place)
{
    const struct image *image = place_image(place);
    if (!image)
        return place->dso && place->dso->is_trampoline;
    return image->trampoline.has_code &&
           place->offset - image->trampoline.offset < image->trampoline.size;
}

/* Where the blocks that follow are mapped, and whether they run in the kernel. */
struct flow_code {
    const struct dso *dso;
    uint64_t bias; /* address minus file offset */
    bool privileged;
};

static inline bool flow_codes_equal(const struct flow_code *a, const struct flow_code *b)
{
    return a->dso == b->dso && a->bias == b->bias && a->privileged == b->privileged;
}

static inline struct flow_code place_code(const struct place *place)
{
    return (struct flow_code){place->dso, place->ip - place->offset, place->privileged};
}

/* The time at some point of an execution. Both counts are from the start of the flow. */
struct flow_stamp {
    int64_t time;
    uint32_t instructions; /* that have run */
    uint32_t words;        /* that have begun: the stamp is within the last of them, or after it */
};

/* The `words` of the stamp that closes an execution. That only says when the execution ended. */
#define FLOW_CLOSING_STAMP UINT32_MAX

enum exception_kind {
    EXCEPTION_SYSCALL,
    EXCEPTION_SYNCHRONOUS,
    EXCEPTION_ASYNCHRONOUS,
};

/* An exception that was taken. The next block in the flow is its handler. */
struct flow_exception {
    enum exception_kind kind;
    uint8_t call_size;   /* of the instruction before `resume`, if it asked for the exception */
    struct place resume; /* where the handler should return to */
};

/* The instruction that asked for the exception or, if none did, the one that it interrupted. */
static inline struct place flow_exception_source(const struct flow_exception *exception)
{
    struct place source = place_moved(exception->resume, -exception->call_size);
    source.is_return_address = false;
    return source;
}

struct flow_event {
    enum {
        FLOW_CODE,
        FLOW_EXCEPTION
    } type;
    union {
        struct flow_code code;
        struct flow_exception exception;
    };
};

/*
 * One entry of a flow. A run's word has all that replay needs in order to count it, so that the run
 * itself is seldom read. From the lowest bit, it holds:
 *
 *    8 bits  the run's number of instructions
 *    1 bit   whether its last branch was taken
 *   25 bits  its number
 *    2 bits  zeros, which replay uses in its keys
 *   28 bits  its exit: the same bit again, the number of its last block, and that block's effect
 *            if its branch was taken
 *
 * An event's word has the event's index in place of the exit, and zeros below.
 */
typedef uint64_t flow_word;

enum {
    FLOW_TAKEN_SHIFT = 8,
    FLOW_RUN_SHIFT = FLOW_TAKEN_SHIFT + 1,
    FLOW_SPARE_SHIFT = FLOW_RUN_SHIFT + RUN_NUMBER_BITS,
    FLOW_EXIT_SHIFT = FLOW_SPARE_SHIFT + 2,
    FLOW_EFFECT_SHIFT = FLOW_EXIT_SHIFT + 1 + RUN_NUMBER_BITS,
};

#define FLOW_EXIT_BITS (~(flow_word)0 << FLOW_EXIT_SHIFT)

static inline flow_word flow_word_from(uint32_t number, uint32_t instructions,
                                       const struct block *last, bool taken)
{
    return instructions | ((flow_word)number << 1 | taken) << FLOW_TAKEN_SHIFT |
           ((flow_word)last->number << 1 | taken) << FLOW_EXIT_SHIFT |
           (flow_word)(taken ? last->effect : BLOCK_STAYS) << FLOW_EFFECT_SHIFT;
}

static inline flow_word flow_word_of_run(const struct run *run, bool taken)
{
    return flow_word_from(run->number, run_instructions(run), run_last_block(run), taken);
}

static inline flow_word flow_word_of_block(const struct block *block, bool taken)
{
    return flow_word_from(block->number, block->instructions, block, taken);
}

static inline flow_word flow_word_of_event(size_t index)
{
    return (flow_word)index << FLOW_EXIT_SHIFT;
}

/* 0 for an event. */
static inline uint32_t flow_word_instructions(flow_word word)
{
    return (uint8_t)word;
}

static inline bool flow_word_is_event(flow_word word)
{
    return flow_word_instructions(word) == 0;
}

static inline const struct run *flow_run(flow_word word)
{
    return run_numbered(word >> FLOW_RUN_SHIFT & ((1 << RUN_NUMBER_BITS) - 1));
}

/* Whether the branch of the run's block with this index was taken. It does not read the exit. */
static inline bool flow_run_is_taken(flow_word word, const struct run *run, unsigned index)
{
    return (run->taken | (word >> FLOW_TAKEN_SHIFT & 1) << (run->count - 1)) >> index & 1;
}

/* 0 for an event. */
static inline unsigned flow_word_taken_branches(flow_word word)
{
    return run_taken_branches[word >> FLOW_TAKEN_SHIFT & ((2 << RUN_NUMBER_BITS) - 1)];
}

/* These three read only the word's exit. */
static inline const struct block *flow_last_block(flow_word word)
{
    return run_only_block(
        run_numbered(word >> (FLOW_EXIT_SHIFT + 1) & ((1 << RUN_NUMBER_BITS) - 1)));
}

static inline bool flow_ends_taken(flow_word word)
{
    return word >> FLOW_EXIT_SHIFT & 1;
}

static inline enum block_effect flow_effect(flow_word word)
{
    return word >> FLOW_EFFECT_SHIFT;
}

struct flow_counts {
    uint64_t instructions;
    uint64_t branches; /* taken */
    uint64_t exceptions;
};

static inline void flow_counts_add(struct flow_counts *sum, struct flow_counts more)
{
    sum->instructions += more.instructions;
    sum->branches += more.branches;
    sum->exceptions += more.exceptions;
}

static inline struct flow_counts flow_counts_since(struct flow_counts now, struct flow_counts then)
{
    return (struct flow_counts){now.instructions - then.instructions, now.branches - then.branches,
                                now.exceptions - then.exceptions};
}

struct flow_execution {
    /* Its words are [first, end). A code event comes before the first run. */
    uint32_t first;
    uint32_t end;
    uint32_t instructions_before; /* in the flow, before the word `first` */
    uint32_t stamp;               /* the index of its first. The times of the others are later. */
    bool is_measured;             /* its first time is a timestamp's; else it is the buffer's */
    uint64_t instructions;
    struct place start;
    uint64_t next_ip;   /* where execution must go on; 0 if the code does not say */
    int64_t last_dated; /* it ended at this position or later */
};

struct flow_gap {
    enum gap_reason reason;
    uint64_t bytes;       /* of trace skipped */
    struct place place;   /* of missing or wrong code; else ip is 0 */
    bool hides_more;      /* more code, even known code, may run unseen before the next address */
    bool is_local;        /* no call or return can have been missed */
    bool is_next_threads; /* the place is in the code of the thread that was switched to */
};

struct flow_slice {
    bool is_gap;
    struct thread_view view; /* a gap has a thread only if it affects no other */
    int64_t time;
    /* The sequencer orders the slices of all streams by these three. */
    uint64_t stamp;   /* from the last timestamp; 0 if the trace has given none */
    uint32_t byte;    /* where in the chunk it begins */
    int64_t position; /* it began at this position or earlier */
    union {
        struct flow_execution execution;
        struct flow_gap gap;
    };
};

struct flow {
    flow_word *words;
    size_t word_count;
    struct flow_event *events;
    size_t event_count;
    struct flow_stamp *stamps;
    size_t stamp_count;
    GArray *slices;
    struct flow_counts counts;
    uint64_t skipped_bytes;
    bool lacked_blocks; /* the user's budget for blocks ran out */
};

struct flow *flow_new(void);
void flow_free(struct flow *flow);

/* Roughly how much memory it holds. */
size_t flow_size(const struct flow *flow);

static inline const struct flow_event *flow_event_of(const struct flow *flow, flow_word word)
{
    return &flow->events[word >> FLOW_EXIT_SHIFT];
}

/* The place `offset` bytes into the code's file. */
static inline struct place flow_place(const struct flow_code *code, const struct symbol *symbol,
                                      uint64_t offset, uint8_t mode)
{
    return (struct place){
        .ip = offset + code->bias,
        .dso = code->dso,
        .symbol = symbol,
        .offset = offset,
        .mode = mode,
        .privileged = code->privileged,
    };
}

static inline struct place flow_block_start(const struct flow_code *code, const struct block *block)
{
    struct place place = flow_place(code, block->symbol, block->offset, block->mode);
    place.after_syscall = block->after_syscall;
    place.after_call = block->after_call;
    return place;
}

static inline struct place flow_block_instruction(const struct flow_code *code,
                                                  const struct block *block, uint32_t index)
{
    return flow_place(code, block->symbol, block->offset + block_instruction_start(block, index),
                      block->mode);
}

static inline struct place flow_block_last(const struct flow_code *code, const struct block *block)
{
    return flow_place(code, block->symbol, block_last_offset(block), block->mode);
}
