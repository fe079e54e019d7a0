/*
 * A subscriber is someone outside who wants a pass's records. This file has the back-pressure
 * between replay and a subscriber, and the accounts of what became of each sample. It does not know
 * how samples are written or sent.
 *
 * For each replay job the subscriber opens a sink. The sink sends it batches, which count as its
 * backlog until they are settled. When the backlog grows, replay either waits for the subscriber
 * or drops its samples and later says how many. Any thread may use a subscriber that it has
 * retained.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/base/lock.h"
#include "daemon/replay/sink/sink.h"

struct sample_counts {
    uint64_t matched; /* the sum of the other three */
    uint64_t delivered;
    uint64_t dropped;
    uint64_t queued;
};

/* One pass's sample counts. Batches keep it, as they may outlast the pass. */
struct sample_account;

struct sample_account *sample_account_new(void);
void sample_account_release(struct sample_account *account);
struct sample_counts sample_account_read(struct sample_account *account);

/* What the sinks of one replay job share. It is that worker's alone. */
struct sink_setup {
    const struct name *capture;
    void *owner; /* the capture: see struct pass_setup */
    struct sample_account *account;
    uint64_t track; /* the thread's number in the capture */
    bool live;
    bool overloaded; /* only subscribers that are waited for get samples */
    bool final;      /* no more will come, so even those who are behind hear what they missed */
    size_t sent;     /* bytes, to all subscribers */
};

struct subscriber;

struct batch_text {
    char *bytes; /* the reply to send */
    size_t size;
    /* If the samples are in shared memory, the reply only refers to them. Else these are 0. */
    const char *slot;
    size_t shared_size;
};

/* Written samples, on their way to a subscriber. */
struct sample_batch {
    struct subscriber *subscriber;
    struct sample_account *account;
    struct batch_text text;
    uint64_t samples;
};

/* All but destroy() are called on workers. */
struct subscriber_methods {
    struct sink *(*open_sink)(struct subscriber *subscriber, struct sink_setup *setup);
    void (*close_sink)(struct sink *sink);
    /* Takes the batch, which must in the end be settled and freed. */
    void (*deliver)(struct sample_batch *batch);
    void (*destroy)(struct subscriber *subscriber);
};

struct subscriber {
    /* These are set before it is shared, and never change. */
    const struct subscriber_methods *methods;
    struct sink_request request; /* subscriber_init() sets its ID */

    bool lossless;
    bool sets_pace;     /* it is waited for in captures that are not live, unless it has stopped */
    bool reads_history; /* the same, even if it has stopped: see scheduler_is_pressed() */
    size_t backlog_limit;

    atomic_bool has_stopped; /* it has not been reading for some time */

    /* The rest is private. */
    struct budget *budget;
    atomic_size_t backlog; /* bytes delivered, and not yet settled */
    atomic_size_t load;    /* the same, but with a fixed weight for each shared batch */
    atomic_uint references;
    struct mutex delivery_lock;
    bool has_ended;
};

/* It must be zeroed, and starts with one reference. The last release clears its filter. */
void subscriber_init(struct subscriber *subscriber, struct budget *budget,
                     const struct subscriber_methods *methods);
struct subscriber *subscriber_retain(struct subscriber *subscriber);
void subscriber_release(struct subscriber *subscriber);

/* Nothing is delivered after this returns. */
void subscriber_end(struct subscriber *subscriber);

/* Whether a pass waits for it, where it would otherwise drop its samples. */
bool subscriber_is_waited_for(const struct subscriber *subscriber, bool capture_is_live);

/* Whether enough samples are on their way that such a pass should wait now. */
bool subscriber_has_plenty(const struct subscriber *subscriber);

/* For its sink, at the start and after each batch: sets the sink's back-pressure. */
void subscriber_pace(const struct subscriber *subscriber, const struct sink_setup *setup,
                     struct sink *sink);

/*
 * For its sink: takes the text of this many samples, and accounts for those that were dropped since
 * the last call. The text may be empty.
 */
void subscriber_send(struct subscriber *subscriber, struct sink_setup *setup,
                     struct batch_text text, uint64_t samples, uint64_t dropped);

/* Accounts for a delivered batch. Returns whether its subscriber may just have caught up. */
bool sample_batch_settle(const struct sample_batch *batch, bool written);
void sample_batch_free(struct sample_batch *batch);

/*
 * Shared samples stay in the backlog after their replies are settled, until the subscriber has read
 * them. This accounts for some that it has. Returns whether it may just have caught up.
 */
bool subscriber_settle_shared(struct subscriber *subscriber, unsigned batches, size_t size);
