/*
 * A pass's history. It decides when checkpoints are taken and when the ring gets shorter, and it
 * answers requests for spans. Even with no history to keep, it can start another pass at the
 * present. Hold the pass's lock.
 */
#pragma once

#include "daemon/base/pool.h"
#include "daemon/pass/history/request.h"
#include "daemon/pass/queues/thread_queues.h"
#include "daemon/pass/queues/unwinder.h"
#include "daemon/pass/sequencer/sequencer.h"

struct history;

/* Its pointers must outlive the history. */
struct history_setup {
    const struct pass_settings *settings;
    const char *capture;
    struct store_reader *reader;
    struct pool_share *pool;
    struct stream_queues *streams;
    struct sequencer *sequencer;
    struct thread_queues *threads;
    const struct unwinder *unwinder;
    const struct pass_counts *counts;
};

/* No request may be left when it is freed. */
struct history *history_new(const struct history_setup *setup);
void history_free(struct history *history);

/* For a pass that starts at a checkpoint, before it has any chunk. */
void history_start_at(struct history *history, const struct pass_start *start);

/* Call with each chunk, once it is queued or skipped; and with each stack sample that is unwound.
 */
void history_add_chunk(struct history *history, struct kept_chunk chunk);
void history_add_sample(struct history *history, struct unwound *sample);

/* Call when the sequencer forgets the thread. */
void history_forget_thread(struct history *history, const struct thread *thread);

/* A checkpoint is due when the streams' `dealt_bytes` reach this. */
uint64_t history_next_checkpoint(const struct history *history);

/* `needed_from` is as in struct checkpoint. */
void history_take_checkpoint(struct history *history, int64_t needed_from);

/* It is answered by some later history_advance(). */
void history_add_request(struct history *history, struct history_request *request);

enum history_phase {
    HISTORY_GROWS,

    HISTORY_IS_WHOLE, /* all the trace has been dealt */
    HISTORY_IS_ABANDONED,
};

/*
 * Call after any change. It keeps the ring within its limit, and answers the requests that it can.
 * While images are being released, no other pass may start.
 */
void history_advance(struct history *history, enum history_phase phase, bool may_start_passes);

/* The serial of its oldest checkpoint, or 0 if it has none that could be dropped now. */
uint64_t history_oldest(const struct history *history);

/* Drops one in `share` of its checkpoints, and at least one. Returns false if it could drop none.
 */
bool history_give_way(struct history *history, unsigned share);

/* The position from which it needs the machine. */
int64_t history_needed_from(const struct history *history);

struct held_history history_held(const struct history *history);
