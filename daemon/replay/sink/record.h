/*
 * Records: what replay tells a sink about a thread. They are the samples of
 * proto/org.auxtrace.varlink, before anything is named or written.
 *
 * A record, and all that it points to, lasts only for the call that gives it. The exceptions are
 * the threads, names, dsos and symbols, which belong to the machine.
 */
#pragma once

#include "daemon/flow/flow.h"

/* Whose record it is. */
struct record_origin {
    const struct thread *thread;
    const struct name *comm; /* or NULL */
    int32_t cpu;             /* or NO_ID */
};

enum branch_record_flag {
    BRANCH_FLAG_CALL = 1 << 0,
    BRANCH_FLAG_RETURN = 1 << 1,
    BRANCH_FLAG_CONDITIONAL = 1 << 2,
    BRANCH_FLAG_INDIRECT = 1 << 3,
    BRANCH_FLAG_SYSCALL = 1 << 4,
    BRANCH_FLAG_INTERRUPT = 1 << 5,
    BRANCH_FLAG_ASYNC = 1 << 6,
    BRANCH_FLAG_TRACE_BEGIN = 1 << 7,
    BRANCH_FLAG_TRACE_END = 1 << 8,
};

/*
 * A taken branch, an exception, or the beginning or end of trace. Its source is the record's place.
 */
struct branch_record {
    const struct place *target; /* zeroed where trace ends */
    unsigned flags;
};

/* One call of the function at the record's place. It has ended at the record's time. */
struct call_record {
    uint64_t site; /* the address of the call; 0 if it was not seen */
    /* Where a function with bounds but no symbol starts, as linked; else UINT64_MAX. */
    uint64_t start;
    uint32_t depth;
    int64_t entry_time;
    uint64_t first_instruction; /* how many the thread had executed before it */
    uint64_t instructions;      /* these two include its callees' */
    uint64_t taken_branches;
    uint64_t off_cpu; /* how many of its nanoseconds the thread had no CPU */
    bool call_seen;
    bool return_seen;
    bool jumped;         /* it was entered by a jump */
    bool entry_measured; /* the time is a timestamp, not an estimate */
    bool exit_measured;
};

static inline bool call_record_is_measured(const struct call_record *call)
{
    return call->entry_measured && call->exit_measured;
}

/* It began or ended unseen, and so may have taken longer. */
static inline bool call_record_is_partial(const struct call_record *call)
{
    return !call->call_seen || !call->return_seen;
}

/* A break in the trace, or in what one sink was given. Its place, if unknown, has ip 0. */
struct gap_record {
    enum gap_reason reason;
    uint64_t bytes;   /* of trace skipped */
    uint64_t dropped; /* how many records the sink has missed; 0 for a gap in the trace */
};

/* The instruction, and then return addresses, innermost first. */
struct callchain {
    const struct place *places;
    uint32_t count;
    bool rooted; /* it goes back to where the thread began */
};

struct taken_branch {
    uint64_t from;
    uint64_t to;
};

/* The thread's last `count` taken branches. Read them with last_branches_at(). */
struct last_branches {
    const struct taken_branch *ring;
    size_t mask; /* the ring's size, less one */
    size_t head; /* the newest is just before this index */
    size_t count;
};

/* Index 0 is the newest. */
static inline struct taken_branch last_branches_at(const struct last_branches *last, size_t index)
{
    return last->ring[(last->head - 1 - index) & last->mask];
}

enum record_type {
    RECORD_INSTRUCTION,
    RECORD_BRANCH,
    RECORD_CALL,
    RECORD_GAP,
    RECORD_WAIT,  /* the thread has been off its CPU, until the record's time */
    RECORD_ENTRY, /* it enters a function, which starts at the record's place */
    RECORD_CRASH, /* it has ended, and its last user instruction was a fault at the record's place
                   */
};

struct record {
    enum record_type type;
    int64_t time; /* or NO_TIME */
    const struct record_origin *origin;
    const struct place *place;
    union {
        uint64_t period; /* of an instruction: how many were executed since the last sampled one */
        struct branch_record branch;
        const struct call_record *call;
        const struct gap_record *gap;
        uint64_t off_cpu;                /* of a wait: its nanoseconds */
        const struct place *jumped_from; /* of an entry: NULL unless a jump led there */
    };
    bool is_timed; /* of a call: its times come from timestamps, and not from buffers */
                   /* These are NULL unless the sink asked for them. A call has only the first. */
    const struct callchain *callchain;
    const struct last_branches *last_branches;
};
