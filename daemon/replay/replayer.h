/*
 * Follows one thread through its flow, in the order that it ran, whichever CPU ran it: keeps its
 * stack and its call graph, and has its samples made. One worker at a time may use it.
 */
#pragma once

#include "daemon/flow/unwound.h"
#include "daemon/replay/graph/frozen.h"
#include "daemon/replay/observers.h"
#include "daemon/replay/samples/call_log.h"

/* What a process leaves to the child that it forks. Counted with g_atomic_rc_box. */
struct fork_stack {
    GArray *frames; /* see stack_copy_for_child() */
    atomic_bool is_ready;
};

struct fork_stack *fork_stack_new(void);
void fork_stack_release(struct fork_stack *fork_stack);

enum step_type {
    STEP_EXECUTION,
    STEP_SWITCH_OUT, /* the trace went on with another thread, at the start of the slice's run */
    STEP_GAP,
    STEP_FORK,    /* fills the fork stack */
    STEP_INHERIT, /* must wait until the fork stack is ready */
    STEP_STACK_SAMPLE,
    STEP_END, /* nothing more will come */
};

/* The next thing that happened to a thread. */
struct step {
    enum step_type type;
    int32_t cpu;
    bool begins_trace;             /* a run that follows a gap in its stream */
    bool freezes;                  /* an end after which the graph is to be kept small */
    bool has_begun;                /* a run that has been replayed in part */
    const struct flow *flow;       /* of a run */
    struct flow_slice slice;       /* a run's `first` moves on as it is replayed */
    struct fork_stack *fork_stack; /* the step's own reference, or NULL */
    struct unwound *sample;        /* the step's, until it is replayed */
};

void step_clear(struct step *step);

struct replayer {
    struct thread_state state;
    struct graph graph;
    struct frozen *frozen; /* what it had counted when it last ended; or NULL */
    struct sampler sampler;
    struct observers observers;

    /* The rest is for this folder. */
    enum {
        PHASE_AWAY, /* see `departure` */
        PHASE_IN_CODE,
        PHASE_IN_EXCEPTION, /* whose handler is whatever the trace shows next */
    } phase;
    bool tracing; /* no gap has come since it last executed something */
    const struct flow_code *code;
    struct cell *cell; /* its last block; NULL before the first */
    unsigned taken;    /* 1 if its branch was */
    struct node *node; /* that it is in; or NULL */
    struct flow_exception exception;
    struct departure departure;
    struct place last; /* while it is away: where it was last seen */
    /* Its stack there, if that has changed since. */
    struct saved_stack last_seen;
    bool has_run;
    bool is_followed; /* it has run since its stack was last lost */
    uint32_t execs;
    struct call_log call_log;
    GQueue stack_samples; /* that its time has yet to pass */
    bool is_near_sample;
};

struct replayer *replayer_new(const struct thread *thread, struct budget *budget,
                              uint32_t max_depth);
void replayer_free(struct replayer *replayer);

/* Steps can be taken only between these. Detaching delivers their samples. */
void replayer_attach(struct replayer *replayer, const struct subscriber_set *subscriber_set);
void replayer_detach(struct replayer *replayer);

/* Returns false if it stopped part way, because the sampler must wait: give it the step again. */
bool replayer_step(struct replayer *replayer, struct step *step);

/* As of its last traced instruction. The caller clears it. */
struct saved_stack replayer_stack(const struct replayer *replayer);
