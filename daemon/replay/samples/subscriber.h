/*
 * Someone who wants samples, as replay sees them, and the accounts of what became of those.
 * Any thread may use what it has retained.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/names/naming.h"
#include "daemon/replay/samples/filter.h"
#include "proto/itrace.h"

struct batch;

struct subscriber {
    /* These are set before it is shared, and never change. */
    uint64_t id;
    struct itrace itrace;
    bool calls;
    /* An observer gets no samples: see replay/observers.h. */
    enum {
        OBSERVES_NOTHING,
        OBSERVES_PROFILE,
        OBSERVES_STACKS
    } observes;
    int64_t stacks_at;
    struct naming naming;
    struct filter filter;
    bool lossless;
    bool sets_pace; /* of captures that are not live, unless it has stopped */
    size_t backlog_limit;

    atomic_bool has_stopped;

    /* The rest is private. */
    struct budget *budget;
    void (*deliver)(struct batch *batch);
    void (*destroy)(struct subscriber *subscriber);
    atomic_size_t backlog; /* bytes delivered, and not yet written to its socket */
    atomic_uint references;
    pthread_mutex_t delivery_lock;
    bool has_ended;
};

/* `deliver` is called on workers, and takes the batch. It starts with one reference. */
void subscriber_init(struct subscriber *subscriber, struct budget *budget,
                     void (*deliver)(struct batch *), void (*destroy)(struct subscriber *));
struct subscriber *subscriber_retain(struct subscriber *subscriber);
void subscriber_release(struct subscriber *subscriber);

/* Nothing is delivered after this returns. */
void subscriber_end(struct subscriber *subscriber);

/* Whether a capture waits for it, where it would otherwise drop its samples. */
bool subscriber_is_waited_for(const struct subscriber *subscriber, bool capture_is_live);

/* Whether enough samples are on their way that such a capture should wait now. */
bool subscriber_has_plenty(const struct subscriber *subscriber);

/* Whether it has no room for more. */
bool subscriber_is_behind(const struct subscriber *subscriber);

struct sample_counts {
    uint64_t matched;
    uint64_t delivered;
    uint64_t dropped;
    uint64_t queued;
};

/* One capture's sample counts. Batches keep it, as they may outlast the capture. */
struct sample_account;

struct sample_account *sample_account_new(void);
void sample_account_release(struct sample_account *sample_account);
struct sample_counts sample_account_read(struct sample_account *sample_account);

/* One whole reply, NUL included. */
struct batch {
    struct subscriber *subscriber;
    struct sample_account *sample_account;
    char *text; /* NULL if all its samples were dropped */
    size_t size;
    uint64_t samples;
};

/* Takes the text. `matched` and `dropped` are those since the last batch. */
void batch_send(struct batch batch, uint64_t matched, uint64_t dropped);

/* Accounts for a delivered batch. Returns whether its subscriber may just have caught up. */
bool batch_settle(const struct batch *batch, bool written);
void batch_free(struct batch *batch);
