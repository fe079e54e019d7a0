/*
 * The part of a replayer that changes from run to run. The files named follow and fast_path.c work
 * on it. Nothing outside this folder may include this.
 */
#pragma once

#include "daemon/replay/observers.h"
#include "daemon/replay/pending_samples.h"
#include "daemon/replay/samples/call_log.h"

/*
 * Where a branch or an exception leads is known only from what comes next. Until then it is
 * "pending": the stack and the node are still as they were before it.
 */
enum phase {
    PHASE_AWAY,         /* out of the trace: not yet begun, switched out, or in a gap */
    PHASE_IN_CODE,      /* at the end of `last_word`, whose branch is pending if it was taken */
    PHASE_IN_EXCEPTION, /* `exception` is pending */
};

struct follow_state {
    struct thread_state state;
    struct graph graph;
    struct sampler sampler;
    struct call_log call_log;
    struct observers observers;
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
};
