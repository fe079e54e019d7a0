/*
 * A replayer follows one thread through its flow, in the order that the thread ran, whichever CPU
 * ran it. It keeps the thread's stack and its call graph, and gives records to sinks. It knows no
 * instruction set and no output format.
 *
 * The folders, each of which includes only those before it, are:
 *   sink/     the records, the sink that takes them, and filters
 *   stack/    the call stack, and the rules for what does not pair up as call and return
 *   graph/    counts by calling context
 *   samples/  the thread's clock, and the making of records
 *
 * The files here drive those: replayer.c between executions, follow.c within one, and results.c
 * when the thread has ended or is asked about.
 *
 * A replayer has no lock. One thread at a time may use it, which its owner sees to. Taking a step
 * calls the sinks, and a filter of symbols may wait for a helper process. Nothing else here waits,
 * so a query copies what it needs under the owner's lock, and names it afterwards.
 */
#pragma once

#include "daemon/replay/graph/thread_profile.h"
#include "daemon/replay/sink/sink.h"
#include "daemon/replay/stack/saved_stack.h"
#include "daemon/replay/step.h"

struct replayer;

/*
 * The links must outlive it, and its memory is charged to their budget as profile bytes.
 * `max_depth` limits the stack.
 */
struct replayer *replayer_new(const struct thread *thread, struct links *links, uint32_t max_depth);
void replayer_free(struct replayer *replayer);

/* These two are for a replayer that has taken no step. */

/* It counts and samples only within the filter's times, and counts only its CPUs. It borrows it. */
void replayer_set_scope(struct replayer *replayer, const struct filter *scope);

/*
 * It goes on from where another replayer was. The thread's last instruction gets a block in
 * `blocks`, which must outlive the links.
 */
void replayer_restore(struct replayer *replayer, const struct saved_replay *saved,
                      struct block_cache *blocks);

/* Who wants something from the steps that follow. */
struct replay_consumers {
    struct sink *const *sinks;
    size_t sink_count;
    bool keeps_calls; /* even if no sink wants them, so that a checkpoint has when they began */
};

/*
 * Steps can be taken only between these two, and the sinks are borrowed for that long.
 * What the replayer has kept for a consumer that is not attached again is dropped. Attaching also
 * finishes any merge, and merges cold contexts if `reducible_size` is more than the budget has
 * left.
 */
void replayer_attach(struct replayer *replayer, const struct replay_consumers *consumers);
void replayer_detach(struct replayer *replayer);

/*
 * Returns false if it stopped part way, because a sink wants a pause. Detach it, and later give it
 * the same step again.
 */
bool replayer_step(struct replayer *replayer, struct step *step);

/* The counts are since the replayer was made. */
struct replay_totals {
    uint64_t instructions; /* within its scope */
    bool has_stack;
    const struct name *scope_comm; /* its last name within its scope; or NULL */
    int64_t time;                  /* of the last instruction; or NO_TIME */
    size_t size;                   /* the bytes of its counts */
    size_t frozen_size;            /* the same, while they are frozen; else 0 */
    size_t reducible_size;         /* the same, if merging contexts could make that less; else 0 */
    uint64_t stack_overflows;      /* how often frames were dropped for a limit */
    uint64_t refused_contexts;     /* see `refusals` in struct graph */
    uint64_t overload_gaps; /* these two count the gap records that reported dropped records */
    uint64_t slow_subscriber_gaps;
    bool has_unreported_drops; /* some sink has yet to get such a record */
};

struct replay_totals replayer_totals(const struct replayer *replayer);

/* For a replayer with a scope, what has run within that. It needs `keeps_calls` for the branches.
 */
struct flow_counts replayer_scope_counts(const struct replayer *replayer);

/*
 * Adds the counts of `from`, whose thread has ended, to `into`. The same code counts as one even if
 * it was mapped at different addresses. Dropped records that `from` has yet to report are reported
 * by `into`, under the name `comm`. Neither may be attached, and afterwards `from` can only be
 * freed. This is quick, and the work is done when `into` is next attached or read.
 */
void replayer_merge(struct replayer *into, struct replayer *from, const struct name *comm);

/*
 * Packs the counts to save memory, unless the thread is in the middle of something: see
 * graph/frozen.h. They are unpacked when next needed, and no result changes.
 */
void replayer_freeze(struct replayer *replayer);

/* The dso of the block that the thread has stopped in, if its next step may read that; or NULL. */
const struct dso *replayer_needed_dso(const struct replayer *replayer);

/*
 * Forgets the blocks and runs of the set's dsos, none of which may be its needed one. `link_map` is
 * from links_forget(). It must not be attached.
 */
void replayer_forget_code(struct replayer *replayer, GHashTable *dsos, const uint32_t *link_map);

/* The thread's stack at its last traced instruction within its scope's times. The caller clears it.
 */
struct saved_stack replayer_copy_stack(const struct replayer *replayer);

/* All its counts. The caller frees it. */
struct thread_profile *replayer_copy_profile(struct replayer *replayer, bool with_links);

/*
 * The counts that have come since the last call with this bookmark, which is any number,
 * or all of them the first time. NULL if there are none. It costs what it returns. Merging threads
 * loses or repeats no count.
 */
struct thread_profile *replayer_copy_changes(struct replayer *replayer, uint64_t bookmark,
                                             bool with_links);

/* Until this is called, the replayer counts everything again for the bookmark. */
void replayer_drop_bookmark(struct replayer *replayer, uint64_t bookmark);
