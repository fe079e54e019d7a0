/*
 * Makes one thread's records, for each sink as it asked. Nothing is made that nobody wants. A
 * consumer is a series of sinks with one ID: see sink.h. Between attachments, the sampler remembers
 * how far each consumer's period has run, and how many records it has missed. One thread at a time
 * may use it.
 */
#pragma once

#include "daemon/replay/graph/tree.h"
#include "daemon/replay/samples/thread_state.h"
#include "daemon/replay/sink/sink.h"

struct sampler {
    /* What the sampler must be told of, given the sinks that are attached. */
    bool wants_branches;
    bool wants_each_branch; /* if not, branches need only be added to `last_branches` */
    bool wants_calls;
    bool wants_call_chains;
    bool wants_entries;
    uint64_t entry_watchers; /* stands for the set of sinks that want entries; 0 if it is empty */
    int64_t shortest_call;   /* that some sink wants */
    bool takes_calls_now;    /* some filter takes the thread's present name and CPU */
    bool wants_new_calls;    /* and the present span of time */
    uint32_t filter_changes; /* this grows when the filters, the name or the CPU may have changed */
    uint64_t next_sample;    /* the instruction count at which a sample is due */
    int64_t next_time;       /* it must be told of each span of time that reaches this */

    bool must_pause; /* some sink wants it */
    /* How many gap records have told a sink what it missed. */
    uint64_t overload_gaps;
    uint64_t slow_subscriber_gaps;

    /* A ring, which step_records.c also writes to. NULL unless someone wants it. */
    struct taken_branch *last_branches;
    size_t last_branch_mask;
    size_t last_branch_count;  /* since the last gap */
    size_t most_last_branches; /* that some sink wants */

    const struct thread_state *state;
    /*
     * If only a span of the thread's time is replayed, that limits every sink. Until the span
     * begins, no instruction is sampled and no branch is remembered.
     */
    const struct filter *scope;
    bool is_before_scope;

    /* The rest is private. */
    const struct tree *tree;
    const uint32_t *node;
    GArray *sink_states;
    bool has_time_periods;
    bool has_time_limits;
    struct place *chain; /* room for one callchain */
    uint32_t chain_capacity;
};

/* `node` points to where the thread is in the tree. */
void sampler_init(struct sampler *sampler, const struct thread_state *state,
                  const struct tree *tree, const uint32_t *node);
void sampler_clear(struct sampler *sampler);

/* Records can be made only between these two. */
void sampler_attach(struct sampler *sampler, struct sink *const *sinks, size_t count);
void sampler_detach(struct sampler *sampler);

/* Whether some consumer has missed records, and has yet to be told. */
bool sampler_has_unreported_drops(const struct sampler *sampler);

/* Makes `successor` report this sampler's dropped records. Neither may be attached. */
void sampler_hand_over_drops(struct sampler *sampler, struct sampler *successor);

/*
 * The scope begins after this many of the thread's instructions. Samples fall where they would have
 * if the thread had been sampled from its start.
 */
void sampler_begin_scope(struct sampler *sampler, uint64_t instructions);

/* Call when the tree's nodes have been numbered afresh. */
void sampler_forget_contexts(struct sampler *sampler);

/* Call whenever the thread's CPU or name changes. */
void sampler_update_origin(struct sampler *sampler);

/* Call whenever the thread's clock is set. */
void sampler_update_time(struct sampler *sampler);

/* Where trace begins or ends, `from` or `to` is a zeroed place. The stack must be as at `from`. */
void sampler_branch(struct sampler *sampler, const struct place *from, const struct place *to,
                    unsigned flags);

/* The flags of the taken branch that ends the block. */
static inline unsigned sampler_branch_flags(const struct block *block, bool lands_after_syscall)
{
    unsigned flags = block->conditional ? BRANCH_FLAG_CONDITIONAL : 0;
    if (block->kind == BLOCK_RETURN)
        return flags | BRANCH_FLAG_RETURN;
    if (block->kind == BLOCK_EXCEPTION_RETURN)
        return flags | BRANCH_FLAG_RETURN |
               (lands_after_syscall ? BRANCH_FLAG_SYSCALL : BRANCH_FLAG_INTERRUPT);
    return flags | (block->kind == BLOCK_CALL ? BRANCH_FLAG_CALL : 0) |
           (block->indirect ? BRANCH_FLAG_INDIRECT : 0);
}

/* As sampler_branch(), for the taken branch from one block of a run to the next. */
void sampler_block_branch(struct sampler *sampler, const struct flow_code *code,
                          const struct block *from, const struct block *to);

/* Call when the block, already counted, has taken the thread to `next_sample` or past it. */
void sampler_block(struct sampler *sampler, const struct flow_code *code,
                   const struct block *block);

/*
 * Trace is about to end after this instruction. Sinks that want last branches get a sample of it,
 * so that the branches since their last sample are not lost.
 */
void sampler_flush_period(struct sampler *sampler, const struct place *last);

/* Whether some filter takes calls of the function there, leaving its times aside. */
bool sampler_takes_calls_of(struct sampler *sampler, const struct place *place);

/* Whether some sink wants the callchain of a call that is this long. */
bool sampler_wants_call_chain(const struct sampler *sampler, int64_t duration);

/* Makes the record of a call that ends now. `place` is where its function was entered. `chain` may
 * be NULL. */
void sampler_call(struct sampler *sampler, uint32_t node, const struct place *place,
                  const struct call_record *call, const struct callchain *chain);

void sampler_gap(struct sampler *sampler, const struct flow_gap *gap, int64_t time);

/* The thread has been off its CPU for this long, until `time`. */
void sampler_wait(struct sampler *sampler, int64_t time, uint64_t off_cpu);

/* Whether some sink may want the entries of the function with this label. */
bool sampler_watches_entries(const struct sampler *sampler, const struct label *function);

/* These two are as in struct record. */
void sampler_entry(struct sampler *sampler, const struct place *place,
                   const struct place *jumped_from);
void sampler_crash(struct sampler *sampler, const struct place *place, int64_t time);
