/*
 * The part of a replayer that changes from run to run. The files named follow and fast_path.c work
 * on it. Nothing outside this folder may include this.
 */
#pragma once

#include "daemon/replay/pending_samples.h"
#include "daemon/replay/samples/call_log.h"
#include "daemon/replay/stack/pauses.h"

/*
 * Where a branch or an exception leads is known only from what comes next. Until then it is
 * "pending": the stack and the node are still as they were before it.
 */
enum phase {
    PHASE_AWAY,         /* out of the trace: not yet begun, switched out, or in a gap */
    PHASE_IN_CODE,      /* at the end of `last_word`, whose branch is pending if it was taken */
    PHASE_IN_EXCEPTION, /* `exception` is pending */
};

/* See follow_scope.h. */
struct scope_state {
    const struct filter *filter; /* NULL if the thread is replayed whole */
    /* Before this time, counting neither starts nor stops. It may be too early. */
    int64_t next_time;
    bool has_counted;
    const struct name *comm; /* the last under which it counted */
    bool is_ending;          /* the thread's next instruction is after the scope */
    bool has_ended;
    struct saved_stack last_stack; /* the last within the scope, once it is ending */
    struct flow_counts counted;    /* up to the last change between counting and not */
    struct flow_counts at_change;  /* the thread's own counts then */
};

struct follow_state {
    struct thread_state state;
    struct graph graph;
    struct sampler sampler;
    struct call_log call_log;
    struct scope_state scope;
    struct pending_samples pending_samples;

    enum phase phase;
    const struct tree_code *code;      /* of the runs that come next */
    const struct tree_code *last_code; /* of the last run; NULL before the first */
    flow_word last_word;               /* only its exit counts */
    uint32_t node;                     /* that the thread is in; or NO_CONTEXT */
    /* Since the graph was last flushed: instructions and nanoseconds, added up. */
    uint64_t unflushed;
    struct flow_exception exception;
    struct place last; /* while it is away: where it was last seen */
    /*
     * Its stack at its last instruction, saved if the stack has changed since. Else `chain` is
     * NULL.
     */
    struct saved_stack last_seen;
    bool has_run;

    struct departure departure; /* while it is away: how it left */
    bool is_tracing;            /* no gap or switch has come since it last executed something */
    bool is_followed;           /* it has run since its stack was last lost */
    uint32_t execs;
    int64_t latest_gap; /* the latest time that any of its gaps has had */
    /* Set if it last left user mode by a fault. */
    bool has_faulted;
    struct place fault;
    int64_t fault_time;
};
