/*
 * The part of a replayer that changes from block to block. follow.c and fast_path.c work on it.
 * Nothing outside this folder may include this.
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
    PHASE_IN_CODE,      /* at the end of `cell`, whose branch is pending if it was taken */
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
    const struct flow_code *code; /* of the blocks that come next, as the graph has interned it */
    struct cell *cell;            /* of the last block; NULL before the first */
    unsigned taken;               /* 1 if that block's branch was taken */
    struct node *node;            /* that the thread is in; or NULL */
    struct flow_exception exception;
    struct place last; /* while it is away: where it was last seen */
    /*
     * Its stack at its last instruction, saved if the stack has changed since. Else `chain` is
     * NULL.
     */
    struct saved_stack last_seen;
    bool has_run;
};
