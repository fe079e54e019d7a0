/*
 * Makes one thread's samples, for each subscriber as they asked. What nobody wants is neither
 * symbolised nor written. One worker at a time may use it.
 */
#pragma once

#include "daemon/replay/samples/sample_writer.h"
#include "daemon/replay/samples/subscriber.h"
#include "daemon/replay/thread_state.h"

/* Who is listening while a worker replays. */
struct subscriber_set {
    struct subscriber *const *subscribers;
    size_t count;
    const struct name *capture;
    struct sample_account *sample_account;
    uint64_t track; /* the thread's number in the capture */
    bool live;
    bool overloaded; /* only lossless subscribers get samples */
    bool final;      /* no more will come, so even those who are behind hear what they missed */
};

struct sampler {
    /* What the replayer must tell it of. */
    bool wants_branches;
    bool wants_each_branch; /* else it will do to note them in `last_branches` */
    bool wants_calls;
    uint64_t next_sample; /* a count of the thread's instructions */

    bool must_wait;            /* for a subscriber, or it is another's turn */
    uint64_t new_drop_gaps[2]; /* overload and slow_subscriber; the owner zeroes them */

    struct taken_branch *last_branches; /* a ring; NULL unless someone wants it */
    size_t last_branch_mask;
    size_t last_branch_count; /* since the last gap */
    const struct thread_state *state;

    /* The rest is private. */
    const struct subscriber_set *subscriber_set;
    GArray *recipients;
    bool has_time_periods;
    GString *origin;
    size_t delivered; /* bytes, since it was attached */
    struct place *chain;
    uint32_t chain_capacity;
};

void sampler_init(struct sampler *sampler, const struct thread_state *state);
void sampler_clear(struct sampler *sampler);

/* Samples can be made only between these. Detaching delivers them. */
void sampler_attach(struct sampler *sampler, const struct subscriber_set *subscriber_set);
void sampler_detach(struct sampler *sampler);

/* Whether someone has missed samples and has yet to be told. */
bool sampler_owes_notice(const struct sampler *sampler);

/* Leaves it to another sampler to tell them. Neither may be attached. */
void sampler_pass_notices(struct sampler *sampler, struct sampler *successor);

/* Call after attaching, and whenever the thread's CPU or name changes. */
void sampler_update_origin(struct sampler *sampler);

/* Call whenever the thread's stopwatch is set. */
void sampler_retime(struct sampler *sampler);

/* The untraced end of an edge is a place of zeros. The stack is as it was at `from`. */
void sampler_branch(struct sampler *sampler, const struct place *from, const struct place *to,
                    unsigned flags);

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

/* As sampler_branch(), for the taken branch that ends a block. */
void sampler_block_branch(struct sampler *sampler, const struct flow_code *from_code,
                          const struct block *from, const struct flow_code *to_code,
                          const struct block *to);

/* Call when the block, already counted, has taken the thread to `next_sample` or past it. */
void sampler_block(struct sampler *sampler, const struct flow_code *code,
                   const struct block *block);

/* Trace is about to end, and this was its last instruction. */
void sampler_flush_period(struct sampler *sampler, const struct place *last);

/* The call ends now. */
void sampler_call(struct sampler *sampler, const struct call_record *record);

void sampler_gap(struct sampler *sampler, const struct flow_gap *gap, int64_t time);
